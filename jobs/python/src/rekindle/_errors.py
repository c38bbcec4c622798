"""What a call raises, and how a problem document becomes that."""

from __future__ import annotations

import json
from collections.abc import Mapping


class Error(Exception):
    """The base of this package's errors."""


class UnreachableError(Error):
    """No whole answer came from the server. Unless `sent` is false, it may have acted."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class OutputLostError(Error):
    """Some output was gone before it was read, `lost` bytes of it. All the rest has been yielded."""

    def __init__(self, lost: int) -> None:
        super().__init__(lost)
        self.lost = lost

    def __str__(self) -> str:
        return f"{self.lost} bytes of output are no longer kept"


class APIError(Error):
    """A refusal. Its text is fit to show to a user, and `field` names the field at fault, if any."""

    def __init__(self, detail: str, status: int = 0, field: str = "", retry_after: int | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.field = field
        self.retry_after = retry_after


class InvalidError(APIError):
    """The request is malformed or too large."""


class UnauthorizedError(APIError):
    """The token is missing or unknown, or is another owner's."""


class NotFoundError(APIError):
    """There is no such task, sandbox, image, secret, process or file."""


class ConflictError(APIError):
    """The id has another spec, or its task is in the wrong state."""


class LostError(APIError):
    """The sandbox's VM or runner died. Waking it brings back its last saved files."""


class UnavailableError(APIError):
    """The service is down, or has no room for a sandbox. Try again in `retry_after` seconds."""


class FullError(APIError):
    """Storage is full."""


_KINDS: dict[int, type[APIError]] = {
    400: InvalidError,
    401: UnauthorizedError,
    403: UnauthorizedError,
    404: NotFoundError,
    409: ConflictError,
    410: LostError,
    413: InvalidError,
    422: InvalidError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
    507: FullError,
}


def kind_of(status: int) -> type[APIError]:
    """Return the class of error for an HTTP status."""
    return _KINDS.get(status, APIError)


def refusal(server: str, status: int, headers: Mapping[str, str], body: bytes) -> APIError:
    """Return the error that an answer other than a success stands for."""
    try:
        problem = json.loads(body)
        detail, field = problem["detail"], problem.get("field", "")
    except (ValueError, LookupError, TypeError):
        detail, field = f"{server} answered {status}, and not as a Rekindle server does", ""
        if target := headers.get("Location"):
            detail += f"; it redirects to {target}"
    delay = headers.get("Retry-After", "")
    return kind_of(status)(detail, status, field, int(delay) if delay.isdecimal() else None)
