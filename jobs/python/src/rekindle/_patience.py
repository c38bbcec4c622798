"""How long a call waits: for an outage to pass, or for something to end."""

from __future__ import annotations

import asyncio
import enum
import random
import time
from collections.abc import Awaitable
from typing import TypeVar

from ._errors import Error, UnavailableError, UnreachableError
from ._silence import LIMIT, Silence

T = TypeVar("T")


class Repeat(enum.Enum):
    """Which failures of a request are followed by another try."""

    UNSENT = enum.auto()  # acting on it twice would do harm
    UNANSWERED = enum.auto()  # the caller wants to hear of a 503
    ALWAYS = enum.auto()

    def covers(self, error: Error) -> bool:
        if isinstance(error, UnreachableError):
            return self is not Repeat.UNSENT or not error.sent
        return self is Repeat.ALWAYS and isinstance(error, UnavailableError)


class Outage:
    """Paces the repeats of one call, and gives up on an outage that outlasts the patience."""

    def __init__(self, patience: float, repeat: Repeat = Repeat.ALWAYS) -> None:
        self._patience, self._repeat = patience, repeat
        self.end()

    def end(self) -> None:
        """Note that the call is served again, so that the next outage gets all of the patience."""
        self._began: float | None = None
        self._delay = 0.1

    async def sit_out(self, error: Error) -> None:
        """Return when it is time to try again, or raise error."""
        if self._began is None:
            self._began = time.monotonic() - (LIMIT if isinstance(error.__cause__, Silence) else 0)
        if not self._repeat.covers(error) or time.monotonic() - self._began >= self._patience:
            raise error
        await asyncio.sleep(self._delay * random.uniform(0.5, 1.5))
        self._delay = min(self._delay * 1.5, 2)


async def within(timeout: float | None, what: str, work: Awaitable[T]) -> T:
    """Await work, or raise the built-in TimeoutError, which asyncio's is not on Python 3.10."""
    try:
        return await asyncio.wait_for(work, timeout)
    except asyncio.TimeoutError:
        raise TimeoutError(f"{what} has not ended after {timeout} seconds") from None
