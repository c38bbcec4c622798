"""`make test-e2b-interpreter` starts a server that has the image, and points the SDK at it."""

import os
from collections.abc import Iterator

import httpx
import pytest
from e2b_code_interpreter.code_interpreter_sync import Sandbox


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox.create(timeout=3600) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def server(sandbox: Sandbox) -> Iterator[httpx.Client]:
    """The interpreter's server, for what the SDK would not send."""
    headers = {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": "49999",
        "X-Access-Token": sandbox._envd_access_token or "",
    }
    with httpx.Client(base_url=os.environ["E2B_SANDBOX_URL"], headers=headers, timeout=60) as client:
        yield client
