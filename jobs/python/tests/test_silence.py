"""A server that is frozen, and one that only takes its time."""

import asyncio
import threading

import pytest
from conftest import eventually

import rekindle
from rekindle import _silence


@pytest.fixture(autouse=True)
def _ask_soon(monkeypatch):
    monkeypatch.setattr(_silence, "QUIET", 0.05)


def is_upload(thread):
    return thread.name.startswith("rekindle-upload")


@pytest.mark.anyio
async def test_only_a_frozen_server_ends_a_quiet_call(busybox, second_server, monkeypatch):
    others = set(threading.enumerate())
    async with (
        rekindle.AsyncClient() as direct,
        await direct.create_sandbox(busybox, memory="64MiB") as made,
        rekindle.AsyncClient(second_server.url, patience=0) as client,
    ):
        box, task = client.sandbox(made.id), await client.submit(busybox, queue="nobody")
        assert (await box.exec("sleep 0.5; echo done")).stdout == "done\n"
        events = task.events()
        await anext(events)
        attachment = await (await box.start("sleep 600")).attach()

        second_server.freeze()
        monkeypatch.setattr(_silence, "PROBE_TIMEOUT", 0.1)
        calls = [
            task.status(),
            task.wait(),
            anext(events),
            anext(task.output()),
            anext(attachment),
            box.process("service").attach(),
            box.exec("true"),
            box.write_file("/workspace/large", bytes(64 << 20)),
        ]
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(error, rekindle.UnreachableError)
            assert "silent" in str(error)
        await direct.task(task.id).cancel()
    eventually(lambda: set(filter(is_upload, threading.enumerate())) <= others)
