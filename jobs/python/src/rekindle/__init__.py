"""Submit and follow Rekindle tasks, and work in sandboxes.

Client blocks and AsyncClient is for asyncio; they have the same calls. Code that
runs inside a task imports rekindle_task instead.
"""

from ._attachment import AsyncAttachment
from ._blocking import Attachment, Client, Process, Sandbox, Task
from ._client import AsyncClient
from ._errors import (
    APIError,
    ConflictError,
    Error,
    FullError,
    InvalidError,
    LostError,
    NotFoundError,
    OutputLostError,
    UnauthorizedError,
    UnavailableError,
    UnreachableError,
)
from ._process import AsyncProcess
from ._records import (
    Advice,
    Attempt,
    Checkpoint,
    Delivery,
    DeliveryTry,
    Entry,
    Event,
    ExecResult,
    Exit,
    HostTraffic,
    Identity,
    Image,
    Output,
    PortURL,
    ProcessStatus,
    Progress,
    SandboxStatus,
    Schedule,
    Secret,
    Snapshot,
    TaskStatus,
    Wait,
)
from ._sandbox import AsyncSandbox
from ._task import AsyncTask

__all__ = [
    "APIError",
    "Advice",
    "AsyncAttachment",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncTask",
    "Attachment",
    "Attempt",
    "Checkpoint",
    "Client",
    "ConflictError",
    "Delivery",
    "DeliveryTry",
    "Entry",
    "Error",
    "Event",
    "ExecResult",
    "Exit",
    "FullError",
    "HostTraffic",
    "Identity",
    "Image",
    "InvalidError",
    "LostError",
    "NotFoundError",
    "Output",
    "OutputLostError",
    "PortURL",
    "Process",
    "ProcessStatus",
    "Progress",
    "Sandbox",
    "SandboxStatus",
    "Schedule",
    "Secret",
    "Snapshot",
    "Task",
    "TaskStatus",
    "UnauthorizedError",
    "UnavailableError",
    "UnreachableError",
    "Wait",
]
