"""What the server reports. The fields are those of /openapi.json."""

from __future__ import annotations

import dataclasses
import functools
import re
import typing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeVar

T = TypeVar("T")

TaskState = Literal["queued", "running", "retrying", "waiting", "succeeded", "failed", "cancelled"]
SandboxState = Literal["running", "sleeping", "lost"]
Overlap = Literal["skip", "queue", "allow"]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A task's own account of how far it is."""

    done: int
    total: int
    message: str


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A committed checkpoint. The first has seq 1."""

    seq: int
    time: datetime


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A committed snapshot of a whole VM. The first has seq 1."""

    seq: int
    time: datetime
    bytes: int  # what it stored: the changes since the one before, compressed


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One run of a task in one VM. Its outcome is empty while it runs."""

    number: int
    outcome: str = ""
    exit_code: int | None = None
    message: str = ""
    runner: str
    driver: str
    resumed_from: int  # the seq of the last checkpoint when it began, or 0
    began_with: Literal["nothing", "checkpoint", "snapshot", ""] = ""  # empty from an older server
    snapshot: int = 0  # the seq of the one it began with
    fallback: str = ""  # why it could not begin with the task's snapshot
    memory_bytes: int  # its newest grant
    peak_memory_bytes: int
    started_at: datetime
    ended_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Wait:
    """One thing that a task waits for. With until beside another field, it is whichever comes first."""

    tasks: list[str] = field(default_factory=list)  # those that have yet to end
    signal: str = ""
    until: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class DeliveryTry:
    """One request to a webhook."""

    time: datetime  # when it ended
    status: int | None = None  # of the HTTP reply, if there was one
    error: str = ""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """The sending of one end of a task to its webhook."""

    id: str  # the webhook-id of each of its tries
    type: Literal["task.succeeded", "task.failed", "task.cancelled"]
    state: Literal["pending", "delivered", "failed"]
    tries: list[DeliveryTry] = field(default_factory=list)
    next_try_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Advice:
    """What to do about a task or a sandbox that waits, restarts or has failed."""

    text: str
    action: str = ""  # retry, open, signal, secret, runners or wake; empty if there is only waiting to do
    fields: list[str] = field(default_factory=list)  # with retry: those most likely to need a change
    suggested: dict[str, Any] = field(default_factory=dict)  # with retry: overrides that may be enough
    task: str = ""
    signal: str = ""
    secret: str = ""


@dataclass(frozen=True, kw_only=True)
class TaskStatus:
    """All that is known of a task. Its message says why it waits or failed."""

    id: str
    state: TaskState
    message: str
    advice: Advice | None = None
    cancelling: bool = False  # it was asked to stop, and runs out its grace period
    waits_for: list[Wait] = field(default_factory=list)
    parent: str = ""  # the id of the task that spawned it
    exit_code: int | None = None
    result: Any = None
    progress: Progress | None = None
    checkpoint: Checkpoint | None = None
    snapshot: Snapshot | None = None
    attempts: list[Attempt] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)  # one for each time that it has ended
    spec: dict[str, Any] = field(repr=False)
    image_digest: str = ""
    created_at: datetime
    ended_at: datetime | None = None
    next_memory_bytes: int = 0  # what its next attempt, or a retry with no overrides, begins with
    wanted_memory_bytes: int = 0  # after it ran out: what a retry gets, as far as max_memory allows

    @property
    def ended(self) -> bool:
        """Whether the task will stay as it is, unless it is retried."""
        return self.state in ("succeeded", "failed", "cancelled")


@dataclass(frozen=True, kw_only=True)
class Event:
    """One thing that happened to a task. Its type says which of the later fields are set."""

    task: str
    incarnation: str = ""
    seq: int
    time: datetime
    attempt: int
    type: str
    message: str = ""
    done: int | None = None
    total: int | None = None
    checkpoint: int = 0
    snapshot: int = 0
    runner: str = ""
    memory_bytes: int = 0
    outcome: str = ""
    exit_code: int | None = None
    result: Any = None


@dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of output, which may end within a character. Pass cursor as `after` to get what follows."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    cursor: int
    attempt: int = 0  # of a task
    offset: int = 0  # how many bytes a task had written by the end of this piece
    lost: int = 0  # how many bytes of a task's output before this piece are no longer kept
    repeats: int = 0  # how many bytes before this piece may come again, since the task is back at a snapshot


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One name in a folder."""

    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    mode: str  # in octal
    modified_at: datetime
    target: str = ""  # of a link


@dataclass(frozen=True, kw_only=True)
class SandboxStatus:
    """All that is known of a sandbox. Its message says why it sleeps or was lost."""

    id: str
    state: SandboxState
    message: str
    advice: Advice | None = None
    tags: dict[str, str] = field(default_factory=dict)
    runner: str = ""
    driver: str = ""
    began_with: Literal["nothing", "checkpoint", "snapshot", ""] = ""
    checkpoint: Checkpoint | None = None
    saved_at: datetime | None = None
    forked_from: str = ""
    timeout_at: datetime | None = None  # when the timeout that an E2B SDK has set runs out
    all_ports_public: bool = False  # an E2B SDK made it, with public traffic allowed
    spec: dict[str, Any] = field(repr=False)
    image_digest: str = ""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class PortURL:
    """Where a sandbox's port can be reached, by HTTP and WebSocket."""

    url: str  # needs the owner's token, unless the port is public
    public: bool
    link: str = field(repr=False)  # lets in whoever opens it in a browser, so it is kept out of logs
    expires_at: datetime  # the link must be opened before this time


@dataclass(frozen=True, kw_only=True)
class Image:
    """A named image. Its owner's tasks and sandboxes use it as "named:NAME"."""

    name: str
    owner: str
    image: str  # the reference that it stands for, or that its files lie over
    digest: str = ""  # what that reference led to, if there are files over it
    sandbox: str = ""  # the one whose files were committed
    bytes: int  # the size of those files
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Secret:
    """All that can be read of a stored secret. No call returns its value."""

    name: str
    owner: str
    hosts: list[str] = field(default_factory=list)  # HTTPS requests to these get the value
    headers: list[str] = field(default_factory=list)  # the placeholder is replaced in these
    expose: bool = False  # the guest gets the value itself
    key_id: str  # names the key that it is encrypted under
    updated_at: datetime


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Which task is submitted, and when. Its message says why the last due time made no task."""

    id: str
    owner: str
    cron: str
    timezone: str
    overlap: Overlap
    task: dict[str, Any] = field(repr=False)
    paused: bool
    next_at: datetime | None = None  # None while it is paused
    last_due_at: datetime | None = None
    last_task: str = ""  # the id of the newest that it made
    message: str = ""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class HostTraffic:
    """The traffic with one port of one host, over all attempts."""

    host: str  # a name that the guest chose, an address, or "(others)" for those beyond the first 200
    port: int
    connections: int
    sent_bytes: int
    received_bytes: int
    secrets: list[str] = field(default_factory=list)  # the names of those whose values were sent to it


@dataclass(frozen=True, kw_only=True)
class Exit:
    """How a command in a sandbox ended. A fatal signal gives 128 plus its number."""

    exit_code: int
    oom: bool
    timed_out: bool


@dataclass(frozen=True, kw_only=True)
class ExecResult(Exit):
    """How a command ended, and what it printed."""

    stdout: str
    stderr: str
    truncated: bool


@dataclass(frozen=True, kw_only=True)
class ProcessStatus:
    """A background process in a sandbox. Its exit is None while it runs."""

    id: str
    command: list[str] = field(default_factory=list)
    terminal: bool
    started_at: datetime
    exit: Exit | None = None
    pid: int = 0
    detached: bool = False  # a command left it behind, so it has no output, and is listed only while it runs


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Whom the server takes the caller for."""

    owner: str  # empty for an administrator
    admin: bool
    token: bool  # the server needs one


def decode(record: type[T], document: dict[str, Any]) -> T:
    """Build a record from JSON, without the fields that a newer server has added."""
    fields = _field_types(record).items()
    return record(**{k: _convert(kind, document[k]) for k, kind in fields if document.get(k) is not None})


_field_types: typing.Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _convert(kind: Any, value: Any) -> Any:
    inner = typing.get_args(kind)
    if type(None) in inner:
        return _convert(inner[0], value)
    if typing.get_origin(kind) is list:
        return [_convert(inner[0], item) for item in value]
    if kind is datetime:
        return _parse_time(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return decode(kind, value)
    return value


def _parse_time(text: str) -> datetime:
    # Python 3.10 reads neither a Z nor nanoseconds.
    text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
