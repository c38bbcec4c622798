"""`make test-e2b-interpreter` starts the image in a sandbox, and forwards a port to its server."""

import os

import pytest
from e2b import ConnectionConfig
from e2b_code_interpreter.code_interpreter_sync import Sandbox
from packaging.version import Version


@pytest.fixture(scope="session")
def url() -> str:
    return os.environ["TEST_INTERPRETER_URL"]


@pytest.fixture(scope="session")
def sandbox(url: str) -> Sandbox:
    """The SDK's handle, made without a call to the API that creates sandboxes."""
    return Sandbox(
        sandbox_id="interpreter",
        sandbox_domain="e2b.test",
        envd_version=Version("0.6.4"),
        envd_access_token=None,
        traffic_access_token=None,
        connection_config=ConnectionConfig(api_url=url, sandbox_url=url),
    )
