"""Checkpoints, progress, the result, children and signals, from inside a Rekindle task.

This file needs only the standard library, so it can travel with a task:

    files={"rekindle_task.py": Path(rekindle_task.__file__)}
"""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterable, Mapping
from typing import Any

__all__ = [
    "Error",
    "Timeout",
    "checkpoint",
    "fetch",
    "input",
    "progress",
    "receive",
    "result",
    "sleep",
    "spawn",
    "state",
    "wait",
]

_FOLDER = "/run/rekindle"


class Error(Exception):
    """The call was refused, or this is not a task's VM."""


class Timeout(Error):
    """No signal came in time."""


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


def spawn(key: str, task: Mapping[str, Any]) -> str:
    """Submit a child, with the fields of a task file, and return its id.

    The same key again is the same child. The image defaults to this task's.
    """
    return _call("POST", "/spawn?key=" + _escape(key), _encode(dict(task))).decode().strip()


def wait(ids: Iterable[str]) -> list[dict[str, Any]]:
    """Wait for children to end, and return the id, state and result of each, in order."""
    text = ids if isinstance(ids, str) else " ".join(ids)
    return [json.loads(line) for line in _call("POST", "/wait", text.encode()).splitlines()] if text else []


def fetch(id: str, path: str, dest: str | os.PathLike[str]) -> None:
    """Copy a file or a folder from a child's final files. A relative path is under its working folder."""
    import subprocess  # only here, since it is large

    try:
        run = subprocess.run([f"{_FOLDER}/bin/rekindle", "fetch", id, path, dest], capture_output=True)
    except OSError as error:
        raise Error(f"fetch: {error} (this works only inside a task's VM)") from error
    if run.returncode != 0:
        raise Error(run.stderr.decode(errors="replace").strip())


def receive(name: str, timeout: float | None = None) -> Any:
    """Return the next signal of a name, sent before the call or after. The timeout is in seconds."""
    limit = "" if timeout is None else f"&timeout={timeout:f}"
    return json.loads(_call("POST", "/receive?name=" + _escape(name) + limit))


def sleep(seconds: float) -> None:
    """Wait without holding a VM."""
    _call("POST", f"/sleep?duration={seconds:f}")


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


def _escape(text: str) -> str:
    return "".join(f"%{byte:02x}" for byte in text.encode(errors="backslashreplace"))


def _encode(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _put(path: str, value: Any) -> None:
    _call("PUT", path, _encode(value))


def _call(method: str, path: str, body: bytes = b"") -> bytes:
    # By hand, since http.client would load ssl and email into a task that may be short of memory.
    head = f"{method} {path} HTTP/1.1\r\nHost: rekindle\r\nContent-Length: {len(body)}\r\n\r\n"
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reader:
            connection.settimeout(None)  # a checkpoint takes as long as its files do, and a wait longer
            connection.connect(f"{_FOLDER}/api.sock")
            connection.sendall(head.encode() + body)
            answer = reader.read()
    except OSError as error:
        raise Error(f"call {_FOLDER}/api.sock: {error} (this works only inside a task's VM)") from error
    status, _, content = answer.partition(b"\r\n\r\n")
    if status.startswith(b"HTTP/1.1 2"):
        return _join_chunks(content) if status.startswith(b"HTTP/1.1 200") else b""
    reason = content.decode(errors="replace").strip() or f"no answer from {_FOLDER}/api.sock"
    raise Timeout(reason) if status.startswith(b"HTTP/1.1 408") else Error(reason)


def _join_chunks(content: bytes) -> bytes:
    chunks: list[bytes] = []
    at = 0
    while (end := content.find(b"\r\n", at)) >= 0:
        size = int(content[at:end], 16)
        if size == 0:
            return b"".join(chunks)
        chunks.append(content[end + 2 : end + 2 + size])
        at = end + size + 4
    raise Error("the answer broke off; try again")
