"""The keyword arguments that describe tasks, sandboxes and commands. The server checks their values."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

# A string runs under /bin/sh -c.
Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
# Seconds, or a text with a unit such as "10m".
Duration: TypeAlias = float | timedelta | str
# A text, bytes, a local file or folder, or {"from": PATH} or {"blob": DIGEST} as in a task file.
File: TypeAlias = str | bytes | os.PathLike[str] | Mapping[str, str]
Network: TypeAlias = Literal["public", "none"] | Mapping[str, Sequence[str]]

_DURATIONS = {
    "timeout",
    "stall_timeout",
    "stop_grace_period",
    "checkpoint_every",
    "snapshot_every",
    "idle_timeout",
}


class _MachineSpec(TypedDict, total=False):
    id: str
    workdir: str
    user: str
    env: Mapping[str, str]
    files: Mapping[str, File]
    secrets: Sequence[str]
    vcpus: int
    disk: str
    memory: str
    max_memory: str
    persist: Literal["all"] | Sequence[str]
    network: Network
    owner: str
    tags: Mapping[str, str]
    queue: str
    checkpoint_every: Duration


class TaskSpec(_MachineSpec, total=False):
    entrypoint: Command
    input: Any
    on_oom: Literal["task", "process"]
    timeout: Duration
    stall_timeout: Duration
    stop_grace_period: Duration
    retries: int
    retry_on_exit: bool | Sequence[int]
    snapshot_every: Duration


class Overrides(TypedDict, total=False):
    memory: str
    max_memory: str
    timeout: Duration
    env: Mapping[str, str]
    image: str


class SandboxSpec(_MachineSpec, total=False):
    from_task: str
    start: bool
    idle_timeout: Duration
    on_idle: Literal["sleep", "delete"]
    public_ports: Sequence[int]


class SandboxChange(TypedDict, total=False):
    idle_timeout: Duration
    public_ports: Sequence[int]
    network: Network
    tags: Mapping[str, str | None]


class ExecSpec(TypedDict, total=False):
    env: Mapping[str, str]
    workdir: str
    user: str
    stdin: str
    timeout: Duration


def document(spec: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    """Return a spec in the forms that the server reads."""
    fields = {**spec, **more}.items()
    return {
        key: _with_unit(value) if key in _DURATIONS else value for key, value in fields if value is not None
    }


def id_or_random(id: str | None) -> str:
    """Name what a request creates, so that one whose answer was lost is safe to repeat."""
    return id or secrets.token_hex(8)


def encode(body: Any) -> bytes:
    """Return a request as JSON, in which paths and any kind of mapping may appear."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"{type(value).__name__} cannot be sent as JSON")

    return json.dumps(
        body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
    ).encode()


def _with_unit(duration: Duration) -> str:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    return duration if isinstance(duration, str) else f"{duration:.6f}s"
