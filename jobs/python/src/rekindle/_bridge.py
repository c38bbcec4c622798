"""Derives blocking methods from asynchronous ones, with their types and docstrings.

The work happens on one event loop in a background thread, so that a blocking call
also works where a loop is already running, as in a notebook.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Concatenate, Generic, ParamSpec, TypeVar

A = TypeVar("A", covariant=True)
P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W")

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id, since a thread does not survive a fork


def _loop() -> asyncio.AbstractEventLoop:
    pid = os.getpid()
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="rekindle", daemon=True).start()
        else:
            loop.close()  # another thread was first
    return _loops[pid]


def run(work: Callable[[], Awaitable[R]]) -> R:
    """Await work on the background loop. Ctrl-C cancels it."""

    async def main() -> R:
        return await work()

    future = asyncio.run_coroutine_threadsafe(main(), _loop())
    try:
        return future.result()
    finally:
        future.cancel()


def iterate(items: AsyncIterator[R]) -> Iterator[R]:
    """Yield what items does. The loop closes a generator that is dropped before its end."""
    while True:
        try:
            yield run(items.__anext__)
        except StopAsyncIteration:
            return


class Blocking(Generic[A]):
    """The blocking face of an asynchronous object."""

    def __init__(self, inner: A) -> None:
        self._inner = inner

    def __repr__(self) -> str:
        return repr(self._inner)


def calling(method: Callable[Concatenate[A, P], Awaitable[R]]) -> Callable[Concatenate[Blocking[A], P], R]:
    """Derive a method that returns what method does."""
    return wrapping(method, lambda result: result)


def wrapping(
    method: Callable[Concatenate[A, P], Awaitable[R]], wrap: Callable[[R], W]
) -> Callable[Concatenate[Blocking[A], P], W]:
    """Derive a method that returns the blocking face of what method returns."""

    @functools.wraps(method)
    def call(self: Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrap(run(lambda: method(self._inner, *args, **kwargs)))

    return call


def iterating(
    method: Callable[Concatenate[A, P], AsyncIterator[R]],
) -> Callable[Concatenate[Blocking[A], P], Iterator[R]]:
    """Derive a method that yields what method does."""

    @functools.wraps(method)
    def call(self: Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[R]:
        return iterate(method(self._inner, *args, **kwargs))

    return call
