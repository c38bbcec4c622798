"""Checked by mypy, never run: the derived blocking methods keep their types.

An ignore comment that is not needed is an error, so each one asserts a refusal.
"""

from collections.abc import Iterator
from pathlib import Path

from typing_extensions import assert_type

import rekindle


def blocking(client: rekindle.Client) -> None:
    task = client.submit("alpine", "true", memory="1GiB", timeout=60, files={"a": "text", "b": Path("b")})
    assert_type(task, rekindle.Task)
    assert_type(task.wait(timeout=1), rekindle.TaskStatus)
    assert_type(task.events(), Iterator[rekindle.Event])
    assert_type(task.read_bytes("/a"), bytes)
    with client.create_sandbox("alpine") as box:
        assert_type(box.exec(["ls", "-l"], env={"A": "1"}), rekindle.ExecResult)
        assert_type(box.start("sh", terminal=(24, 80)).attach(), rekindle.Attachment)
        assert_type(box.fork(), rekindle.Sandbox)
        assert_type(box.change(idle_timeout=60, public_ports=[80]), rekindle.SandboxStatus)
        box.change(memory="1GiB")  # type: ignore[call-arg]
    assert_type(client.images(), Iterator[rekindle.Image])
    assert_type(client.set_secret("KEY", "value", hosts=["example.com"]), rekindle.Secret)
    assert_type(client.secrets(), Iterator[rekindle.Secret])
    assert_type(task.traffic(), list[rekindle.HostTraffic])
    client.submit("alpine", after=[task, "id"], files={"a": {"task": task, "path": "a"}})
    assert_type(task.signal("go", {"ok": True}).waits_for, list[rekindle.Wait])
    assert_type(client.set_schedule("daily", "@daily", "alpine", memory="1GiB"), rekindle.Schedule)
    assert_type(client.run_schedule("daily"), rekindle.Task)

    client.submit("alpine", memroy="1GiB")  # type: ignore[call-arg]
    client.submit("alpine", vcpus="two")  # type: ignore[arg-type]
    task.wait("soon")  # type: ignore[arg-type]
