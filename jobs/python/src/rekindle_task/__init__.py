"""Checkpoints, progress and the result, from inside a Rekindle task.

This file needs only the standard library, so it can travel with a task:

    files={"rekindle_task.py": Path(rekindle_task.__file__)}
"""

from __future__ import annotations

import json
import socket
from typing import Any

__all__ = ["Error", "checkpoint", "input", "progress", "result", "state"]

_FOLDER = "/run/rekindle"


class Error(Exception):
    """The call was refused, or this is not a task's VM."""


def input(default: Any = None) -> Any:
    """Return the task's input, or default if it has none."""
    value = _load("input.json", None)
    return default if value is None else value


def state(default: Any = None) -> Any:
    """Return the state of the last checkpoint, or default if there is none."""
    return _load("state", default)


def checkpoint(state: Any = None) -> None:
    """Commit state, which is any JSON value, and the task's files as one.

    Returns once both are durable. Flush open files first: what Python still
    buffers is in no checkpoint.
    """
    _put("/checkpoint", state)


def progress(done: int, total: int, message: str = "") -> None:
    """Report how far the task is. The newest report wins."""
    _put("/progress", {"done": done, "total": total, "message": message})


def result(value: Any) -> None:
    """Set the result, any JSON value. It is published if this attempt succeeds."""
    _put("/result", value)


def _load(name: str, default: Any) -> Any:
    try:
        with open(f"{_FOLDER}/{name}", "rb") as file:
            data = file.read()
    except FileNotFoundError:
        return default
    try:
        return json.loads(data) if data else default
    except ValueError as error:
        raise Error(f"read {_FOLDER}/{name}: it is not JSON: {error}") from error


def _put(path: str, value: Any) -> None:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    body = text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape
    # By hand, since http.client would load ssl and email into a task that may be short of memory.
    head = f"PUT {path} HTTP/1.1\r\nHost: rekindle\r\nContent-Length: {len(body)}\r\n\r\n"
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reader:
            connection.settimeout(None)  # a checkpoint takes as long as its files do
            connection.connect(f"{_FOLDER}/api.sock")
            connection.sendall(head.encode() + body)
            answer = reader.read()
    except OSError as error:
        raise Error(f"call {_FOLDER}/api.sock: {error} (this works only inside a task's VM)") from error
    if not answer.startswith(b"HTTP/1.1 2"):
        reason = answer.partition(b"\r\n\r\n")[2].decode(errors="replace").strip()
        raise Error(reason or f"no answer from {_FOLDER}/api.sock")
