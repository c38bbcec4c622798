"""Fixtures. loadtest/clients starts `rekindle dev`, and describes it and the images in the environment."""

import os
import re
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rekindle


def setting(name):
    if name not in os.environ:
        pytest.fail(f"${name} is not set: run `make test-python`", pytrace=False)
    return os.environ[name]


def eventually(probe):
    deadline = time.monotonic() + 300
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


@pytest.fixture(scope="session")
def busybox():
    return "oci:" + setting("TEST_BUSYBOX_LAYOUT")


@pytest.fixture(scope="session")
def client(busybox):
    with rekindle.Client() as client:
        yield client


FLOOD = 18 << 20


@pytest.fixture(scope="session")
def flooded(client, busybox):
    """A task that has printed more than is kept."""
    task = client.submit(busybox, f"dd if=/dev/zero bs={FLOOD // 18} count=18 2>/dev/null", memory="64MiB")
    assert task.wait().state == "succeeded"
    return task


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def folder(tmp_path):
    """A local folder with one of everything that can be uploaded."""
    return make_folder(tmp_path / "project")


def make_folder(root):
    (root / "deep" / ("long-" * 30)).mkdir(parents=True)
    (root / "deep" / ("long-" * 30) / "naïve #1?.txt").write_text("héllo\n", "utf-8")
    (root / "empty").mkdir()
    (root / "noise").write_bytes(secrets.token_bytes(600_000))
    (root / "run.sh").write_text("#!/bin/sh\necho ran\n")
    (root / "run.sh").chmod(0o755)
    (root / "link").symlink_to("/etc/passwd")
    return root


def snapshot(root):
    """What must survive a copy of a folder."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


class SecondServer:
    """A `rekindle server` on dev's stores, which a test can kill while the VMs run on."""

    def __init__(self, log: Path, *flags):
        self._log, self._flags = log, flags
        self.url = "http://127.0.0.1:0"
        self.start()

    def start(self):
        command = [
            setting("TEST_PROGRAM"),
            "server",
            "--listen",
            self.url.removeprefix("http://"),
            *self._flags,
        ]
        command += ["--nats-url", setting("TEST_NATS_URL"), "--redis-url", setting("TEST_REDIS_URL")]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        self.url = eventually(self._announced)[1]

    def _announced(self):
        assert self._process.poll() is None, self._log.read_text()
        return re.search(r"^HTTP  (\S+)\n", self._log.read_text(), re.MULTILINE)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def kill(self):
        self._process.kill()
        self._process.wait()
        sys.stderr.write(self._log.read_text())


@pytest.fixture
def second_server(tmp_path):
    server = SecondServer(tmp_path / "server.log")
    yield server
    server.kill()
