"""What needs no server."""

import asyncio
import dataclasses
import inspect
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from conftest import snapshot
from websockets.asyncio.server import serve

import rekindle
import rekindle_task
from rekindle._images import docker_blob, image_blob
from rekindle._pack import folder_blob
from rekindle._unpack import unpack


def tar(*members):
    """Build a tar of (name, content) and (name, type, target)."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, *rest in members:
            header, content = tarfile.TarInfo(name), b""
            header.mode = 0o6755
            if len(rest) == 1:
                content = rest[0]
                header.size = len(content)
            else:
                header.type, header.linkname = rest
            archive.addfile(header, io.BytesIO(content))
    file.seek(0)
    return file


@pytest.fixture
def destination(tmp_path):
    """A folder beside one that must not change."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("untouched")
    (tmp_path / "destination").mkdir()
    yield tmp_path / "destination"
    assert snapshot(tmp_path / "outside") == {"secret": (b"untouched", False)}
    assert (tmp_path / "outside/secret").stat().st_nlink == 1
    assert sorted(os.listdir(tmp_path)) == ["destination", "outside"]


LINK_OUT = ("top/link", tarfile.SYMTYPE, "../outside")


@pytest.mark.parametrize(
    "members",
    [
        [("top/../outside/secret", b"x")],
        [("../new", b"x")],
        [("top/.", tarfile.SYMTYPE, "outside")],
        [LINK_OUT, ("top/link/secret", b"x")],
        [LINK_OUT, ("top/link/new", tarfile.DIRTYPE, "")],
        [LINK_OUT, ("top/hard", tarfile.LNKTYPE, "top/link/secret")],
        [("top/hard", tarfile.LNKTYPE, "../outside/secret")],
    ],
)
def test_unpacking_refuses_to_leave_the_destination(members, destination):
    with pytest.raises(rekindle.Error, match="refuse"):
        unpack(tar(*members), "top", destination)


def test_unpacking_refuses_an_absolute_name(destination):
    with pytest.raises(rekindle.Error, match="refuse"):
        unpack(tar((f"{destination.parent}/outside/secret", b"x")), "", destination)


def test_unpacking_replaces_links_and_drops_privileges(destination):
    members = [
        ("top/file", tarfile.SYMTYPE, "../outside/secret"),
        ("top/twin", tarfile.LNKTYPE, "top/file"),
        ("top/file", b"new"),
        ("top/hard", tarfile.LNKTYPE, "top/file"),
        LINK_OUT,
        ("top/link", tarfile.DIRTYPE, ""),
        ("top/link/secret", b"mine"),
        ("top/pipe", tarfile.FIFOTYPE, ""),
    ]
    unpack(tar(*members), "top", destination)
    assert snapshot(destination) == {
        "file": (b"new", True),
        "hard": (b"new", True),
        "twin": "../outside/secret",
        "link": None,
        "link/secret": (b"mine", True),
    }
    assert (destination / "file").stat().st_mode & 0o7000 == 0


def test_a_pipe_in_a_folder_is_refused(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(rekindle.Error, match="pipe is a socket, pipe or device"):
        list(folder_blob(folder))


def test_a_tag_picks_one_image_of_an_archive(tmp_path):
    path = tmp_path / "images.tar"
    path.write_bytes(tar(("manifest.json", b'[{"RepoTags": ["app:1"]}, {"RepoTags": ["app:2"]}]')).read())
    with tarfile.open(fileobj=io.BytesIO(b"".join(image_blob(path, "2")))) as blob:
        assert blob.extractfile("manifest.json").read() == b'[{"RepoTags": ["app:2"]}]'
    with pytest.raises(rekindle.Error, match="nothing tagged '3'"):
        list(image_blob(path, "3"))


def test_docker_is_asked_for_one_tag(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rekindle.Error, match="not on PATH"):
        list(docker_blob("app"))
    (tmp_path / "docker").write_text('#!/bin/sh\necho "no $*" >&2; exit 1')
    (tmp_path / "docker").chmod(0o755)
    with pytest.raises(rekindle.Error, match="no save -- host:5000/app:latest"):
        list(docker_blob("host:5000/app"))


@pytest.mark.parametrize("name", ["Client", "Task", "Sandbox", "Process", "Attachment"])
def test_both_clients_have_the_same_calls(name):
    def calls(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {n: (list(inspect.signature(f).parameters), f.__doc__) for n, f in found if n[0] != "_"}

    assert calls(getattr(rekindle, name)) == calls(getattr(rekindle, "Async" + name))


@pytest.mark.parametrize("url", ["ftp://localhost", "http://", "localhost:port", "http://localhost?x=1"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(ValueError, match="not an HTTP URL"):
        rekindle.Client(url)


@pytest.mark.anyio
async def test_an_attachment_that_missed_output_ends_with_an_error():
    async def runner(socket):
        await socket.send('{"type": "skip", "offset": 1000}')
        await socket.send(b"\x01rest")
        await socket.send('{"type": "exit", "exit": {"exit_code": 0, "oom": false, "timed_out": false}}')
        await socket.wait_closed()

    async with serve(runner, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with rekindle.AsyncClient(url) as client:
            attachment = await client.sandbox("box").process("p").attach()
            assert (await anext(attachment)).data == b"rest"
            with pytest.raises(rekindle.OutputLostError, match=r"^1000 bytes"):
                await anext(attachment)


@pytest.mark.anyio
async def test_a_fork_whose_answer_was_lost_is_asked_for_by_the_same_id():
    bodies = []

    async def answer_the_second(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        bodies.append(await reader.readuntil(b"}"))
        if len(bodies) == 2:
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + bodies[1])
        writer.close()

    async with await asyncio.start_server(answer_the_second, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with rekindle.AsyncClient(url) as client:
            fork = await client.sandbox("box").fork()
    assert [json.loads(body) for body in bodies] == [{"id": fork.id}] * 2


def test_errors_cross_processes():
    error = pickle.loads(pickle.dumps(rekindle.InvalidError("no", 422, "memory")))
    assert (str(error), error.status, error.field) == ("no", 422, "memory")


def test_rekindle_task_needs_no_other_package_and_says_where_it_works():
    code = "import runpy, sys; task = runpy.run_path(sys.argv[1]); print(task['state'](7)); task['result'](1)"
    run = subprocess.run(
        [sys.executable, "-IS", "-c", code, rekindle_task.__file__], capture_output=True, text=True
    )
    assert run.stdout == "7\n"
    assert "only inside a task's VM" in run.stderr


def test_records_have_every_field_that_the_server_sends():
    described = json.loads((Path(__file__).parents[3] / "schemas/openapi.json").read_text())
    records = {"Status": rekindle.TaskStatus, "Sandbox": rekindle.SandboxStatus}
    records["Process"] = rekindle.ProcessStatus
    for name in ("Attempt", "Snapshot", "Event", "Output", "Image", "PortURL", "Secret", "HostTraffic"):
        records[name] = getattr(rekindle, name)
    for name in ("Wait", "Delivery", "DeliveryTry", "Schedule", "Advice", "Identity"):
        records[name] = getattr(rekindle, name)
    for name, record in records.items():
        sent = set(described["components"]["schemas"][name]["properties"]) - {"submission"}  # only for NATS
        assert sent <= {field.name for field in dataclasses.fields(record)}, name
