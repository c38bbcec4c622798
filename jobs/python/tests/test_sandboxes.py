import asyncio
import threading
from datetime import datetime, timezone

import httpx
import pytest
from conftest import eventually, snapshot

import rekindle


@pytest.fixture(scope="module")
def box(client, busybox):
    spec = {"memory": "64MiB", "files": {"given": b"bytes"}, "tags": {"chat": "1"}, "idle_timeout": 3600}
    spec |= {"max_memory": "80MiB", "public_ports": [8000]}
    with client.create_sandbox(busybox, "echo serving; sleep 3600", checkpoint_every=1, **spec) as box:
        yield box
    with pytest.raises(rekindle.NotFoundError):
        box.status()
    box.remove()


def test_changed_files_are_saved(box):
    before = datetime.now(timezone.utc)
    box.write_file("/workspace/note", "kept")
    eventually(lambda: (box.status().saved_at or before) > before)
    assert box.status().spec["checkpoint_every"] == "1s"


def test_a_ceiling_can_be_set(box):
    assert box.status().spec["max_memory"] == "80MiB"


def test_exec(box):
    result = box.exec("cat given -; echo $A >&2; exit 3", stdin=" and é", env={"A": "a"})
    assert (result.exit_code, result.stdout, result.stderr, result.truncated) == (
        3,
        "bytes and é",
        "a\n",
        False,
    )
    assert box.exec(["echo", "$A;"]).stdout == "$A;\n"
    assert box.exec(["no-such-command"]).exit_code == 127
    assert box.exec("sleep 600", timeout=0.2).timed_out
    assert box.exec("dd if=/dev/zero of=/dev/null bs=100M").oom
    with pytest.raises(rekindle.InvalidError, match="workdir"):
        box.exec("true", workdir="relative")


def test_tags(client, box):
    assert box.tag({"user": "ann", "chat": None}).tags == {"user": "ann"}
    assert [found.id for found in client.sandboxes(tags={"user": "ann"}, state="running")] == [box.id]
    assert list(client.sandboxes(tags={"chat": "1"})) == []
    assert box.wake().state == "running"


def test_sleep(client, busybox):
    fresh = client.create_sandbox(busybox, memory="64MiB")
    fresh.write_file("/workspace/kept", "yes")
    assert fresh.sleep().state == "sleeping"
    changed = fresh.change(idle_timeout=90, network="none")
    assert changed.state == "sleeping"
    assert (changed.spec["idle_timeout"], changed.spec["network"]) == ("90s", "none")
    assert fresh.exec("cat /workspace/kept").stdout == "yes"
    assert fresh.status().began_with in ("snapshot", "checkpoint")  # which depends on the driver
    fresh.remove()


def test_a_fork_goes_its_own_way(client, busybox, box):
    with client.create_sandbox(busybox, memory="64MiB") as parent:
        parent.write_file("/workspace/story", "shared")
        with parent.fork() as fork:
            assert fork.exec("echo ' and more' >> story; cat story").stdout == "shared and more\n"
            assert parent.read_text("/workspace/story") == "shared"
            assert fork.status().forked_from == parent.id
            assert parent.fork(fork.id).read_text("/workspace/story") == "shared and more\n"
        with pytest.raises(rekindle.ConflictError):
            parent.fork(box.id)


def test_a_port_has_a_url(box):
    def get(url):
        url = httpx.URL(url)  # not every resolver knows the names below localhost
        headers = {"Host": url.netloc.decode()}
        return httpx.get(url.copy_with(host="127.0.0.1"), headers=headers, trust_env=False)

    box.write_file("/srv/www/index.html", "hello")
    assert box.exec("httpd -p 8000 -h /srv/www").exit_code == 0
    port = box.url(8000)
    assert (port.public, get(port.url).text) == (True, "hello")
    assert port.expires_at > datetime.now(timezone.utc)

    assert "public_ports" not in box.change(public_ports=[]).spec
    port = box.url(8000)
    assert (port.public, get(port.link).headers["Location"]) == (False, port.url)
    assert port.link not in repr(port)
    with pytest.raises(rekindle.InvalidError, match="70000"):
        box.change(public_ports=[70000])
    with pytest.raises(rekindle.InvalidError, match="port"):
        box.url(0)


def test_files(box):
    box.write_file("/workspace/a b/100%.sh", "#!/bin/sh\necho é", mode=0o755)
    assert box.exec(["/workspace/a b/100%.sh"]).stdout == "é\n"
    box.write_file("/workspace/a b/empty", b"")
    assert box.read_bytes("/workspace/a b/empty") == b""
    assert [(e.name, e.size) for e in box.list_files("/workspace/a b")] == [("100%.sh", 17), ("empty", 0)]

    with pytest.raises(rekindle.APIError, match="empty"):
        box.remove_file("/workspace/a b")
    box.remove_file("/workspace/a b", recursive=True)
    with pytest.raises(rekindle.NotFoundError):
        box.read_text("/workspace/a b/empty")


def test_folders_go_both_ways(box, folder, tmp_path):
    box.upload(folder, "/srv/project")
    box.upload(folder / "run.sh", "/srv/single")
    assert box.exec("/srv/project/run.sh; /srv/single").stdout == "ran\nran\n"
    box.download("/srv/project", tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(folder)


def test_a_second_download_does_not_follow_the_first_ones_link(box, tmp_path):
    (tmp_path / "outside").mkdir()
    box.exec(f"mkdir /trap && ln -s {tmp_path}/outside /trap/door")
    box.download("/trap", tmp_path / "copy")
    box.exec("rm /trap/door && mkdir /trap/door && echo in > /trap/door/file")
    box.download("/trap", tmp_path / "copy")
    assert (tmp_path / "copy/door/file").read_text() == "in\n"
    assert snapshot(tmp_path / "outside") == {}


def test_background_processes(box):
    with box.process("service").attach() as service:
        assert next(iter(service)).data == b"serving\n"

    process = box.start(["sleep", "600"])
    with pytest.raises(TimeoutError):
        process.wait(timeout=0.1)
    process.signal("KILL")
    assert process.wait() == rekindle.Exit(exit_code=137, oom=False, timed_out=False)
    assert process.status() in box.processes()
    process.remove()
    with pytest.raises(rekindle.NotFoundError):
        process.attach()


def test_a_terminal(box):
    with box.start("read line; stty size", terminal=(24, 80)).attach() as terminal:
        terminal.resize(50, 132)
        terminal.write("\n")
        assert b"50 132" in b"".join(piece.data for piece in terminal)
        assert terminal.exit.exit_code == 0


def test_an_attachment_loses_nothing_when_its_server_is_killed(box, second_server):
    process = box.start(
        "read n; seq $n; until [ -e /tmp/go ]; do sleep 0.1; done; seq 501 1000", open_stdin=True
    )
    client = rekindle.Client(second_server.url)
    with client, client.sandbox(box.id).process(process.id).attach() as attachment:
        attachment.write("500\n")
        first = next(iter(attachment))
        second_server.kill()
        box.write_file("/tmp/go", "")
        restart = threading.Timer(0.5, second_server.start)
        restart.start()
        rest = b"".join(piece.data for piece in attachment)
        restart.join()
    assert (first.data + rest).split() == [b"%d" % n for n in range(1, 1001)]
    with process.attach(after=first.cursor) as again:
        assert b"".join(piece.data for piece in again) == rest


@pytest.mark.anyio
async def test_async_streaming_both_ways(box):
    data = bytes(range(256)) * 4096

    async def feed(attachment):
        await attachment.write(data)
        await attachment.close_stdin()

    async with rekindle.AsyncClient() as client:
        process = await client.sandbox(box.id).start("cat; echo end >&2", open_stdin=True)
        async with await process.attach() as attachment:
            feeding = asyncio.create_task(feed(attachment))
            pieces = [piece async for piece in attachment]
            await feeding
    assert b"".join(p.data for p in pieces if p.stream == "stdout") == data
    assert b"".join(p.data for p in pieces if p.stream == "stderr") == b"end\n"
    assert (attachment.exit.exit_code, attachment.skipped) == (0, 0)


def test_no_room_is_reported_and_not_waited_out(busybox):
    with rekindle.Client(patience=3600) as client, pytest.raises(rekindle.UnavailableError) as caught:
        client.create_sandbox(busybox, queue="unserved")
    assert caught.value.retry_after
