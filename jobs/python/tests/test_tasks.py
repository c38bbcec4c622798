import asyncio
import shutil
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from conftest import FLOOD, SecondServer, make_folder, setting, snapshot

import rekindle

BIG = 2**70 + 1

REPORT = r"""
    project/run.sh; echo oops >&2
    cat note raw
    rekindle progress 1 2 half
    printf '\000\377' | rekindle checkpoint -
    rekindle result - < /run/rekindle/input.json
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("local") / "project")


def submit_report(client, project, **changes):
    spec = {
        "id": "report",
        "files": {
            "project": project,
            "note": "<text>\n",
            "raw": b"\xff\n",
            "one": {"from": f"{project}/noise"},
        },
        "input": {"big": BIG, "text": "é<"},
        "memory": "64MiB",
        "timeout": timedelta(hours=1),
        "snapshot_every": 600,
        "tags": {"kind": "report"},
    }
    return client.submit(
        f"docker-archive:{setting('TEST_BUSYBOX_ARCHIVE')}:test:latest", REPORT, **spec | changes
    )


@pytest.fixture(scope="module")
def report(client, project):
    task = submit_report(client, project)
    status = task.wait()
    assert status.state == "succeeded", status
    return task


def test_status(report):
    status = report.status()
    assert status.result == {"big": BIG, "text": "é<"}
    assert status.progress == rekindle.Progress(done=1, total=2, message="half")
    assert status.checkpoint.seq == 1
    assert [(a.outcome, a.exit_code, a.memory_bytes) for a in status.attempts] == [("succeeded", 0, 64 << 20)]
    assert status.created_at <= status.attempts[0].started_at <= status.ended_at
    assert status.spec["image"].startswith("blob:sha256:")
    assert (status.spec["snapshot_every"], status.snapshot) == ("10m", None)
    assert report.state() == b"\x00\xff"


def test_events_and_output_replay_from_any_point(report):
    events = list(report.events())
    assert [events[0].type, events[-1].type] == ["queued", "succeeded"]
    assert events[-1].result["big"] == BIG
    assert list(report.events(after=events[1].seq)) == events[2:]
    assert list(report.events(after=events[-1].seq)) == []

    pieces = list(report.output())
    assert b"".join(p.data for p in pieces if p.stream == "stdout") == b"ran\n<text>\n\xff\n"
    assert b"".join(p.data for p in pieces if p.stream == "stderr") == b"oops\n"
    assert list(report.output(follow=False, attempt=1, after=pieces[0].cursor)) == pieces[1:]


def test_output_that_is_gone_is_an_error_after_the_rest(flooded):
    pieces = []
    with pytest.raises(rekindle.OutputLostError, match="bytes of output are no longer kept") as caught:
        pieces.extend(flooded.output())
    kept = sum(len(piece.data) for piece in pieces)
    assert kept > caught.value.lost == pieces[0].lost == FLOOD - kept


def test_files_come_back_as_they_went(report, project, tmp_path):
    report.download("/workspace/project", tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(project)
    report.download("/", tmp_path / "root")
    assert snapshot(tmp_path / "root/workspace/project") == snapshot(project)
    report.download("/workspace/project/run.sh", tmp_path / "new/script")
    assert snapshot(tmp_path / "new") == {"script": snapshot(project)["run.sh"]}

    assert report.read_bytes("/workspace/one") == (project / "noise").read_bytes()
    assert report.read_text(f"/workspace/project/deep/{'long-' * 30}/naïve #1?.txt") == "héllo\n"
    assert report.read_text("/../../workspace/note") == "<text>\n"
    kinds = {entry.name: entry.type for entry in report.list_files("/workspace/project")}
    assert kinds == {"deep": "folder", "empty": "folder", "link": "link", "noise": "file", "run.sh": "file"}

    with pytest.raises(IsADirectoryError):
        report.read_bytes("/workspace")
    with pytest.raises(rekindle.NotFoundError, match="nothing"):
        report.download("/workspace/nothing", tmp_path / "nothing")
    with pytest.raises(ValueError, match="not an absolute path"):
        report.read_bytes("note")
    assert not (tmp_path / "nothing").exists()


def test_the_same_content_is_the_same_task(client, report, project, tmp_path):
    later = shutil.copytree(project, tmp_path / "later", symlinks=True, copy_function=shutil.copy)
    assert submit_report(client, later).status() == report.status()
    with pytest.raises(rekindle.ConflictError):
        submit_report(client, later, memory="1GiB")


@pytest.mark.anyio
async def test_async_client(report, tmp_path):
    async with rekindle.AsyncClient() as client:
        task = client.task(report.id)
        status, text = await asyncio.gather(task.wait(), task.read_text("/workspace/note"))
        assert (status, text) == (report.status(), "<text>\n")  # a blocking call works within a loop too
        assert [event async for event in task.events()] == list(report.events())
        assert [found.id async for found in client.tasks(tags={"kind": "report"})] == [report.id]
        with pytest.raises(rekindle.ConflictError):
            await task.retry()


def test_cancel_retry_and_remove(client, busybox):
    task = client.submit(busybox, "true", queue="unserved")
    with pytest.raises(TimeoutError, match=task.id):
        task.wait(timeout=0.1)
    with pytest.raises(rekindle.ConflictError):
        task.remove()
    assert task.cancel().state == "cancelled"

    status = task.retry(env={"A": "1"}, timeout=90, image=f"{busybox}:latest")
    assert (status.ended, status.spec["env"], status.spec["timeout"]) == (False, {"A": "1"}, "90s")
    assert status.spec["image"].startswith("blob:")  # that queue has no runner that could read the layout

    task.cancel()
    task.remove()
    with pytest.raises(rekindle.NotFoundError):
        task.status()


def test_a_queued_task_is_corrected_as_advised(client, busybox):
    task = client.submit(busybox, "false", queue="nobody", memory="64MiB")
    advice = task.status().advice
    assert (advice.action, advice.fields, advice.suggested) == ("retry", ["queue"], {"queue": "default"})
    task.retry(**advice.suggested, command="true")
    assert task.wait().state == "succeeded"
    assert client.whoami() == rekindle.Identity(owner="", admin=True, token=False)


def test_listing_turns_pages(client):
    ids = [client.submit("unused", queue="unserved", tags={"batch": "a b&c"}).id for _ in range(101)]
    assert sorted(task.id for task in client.tasks(tags={"batch": "a b&c"}, state="queued")) == sorted(ids)


def test_followers_lose_and_repeat_nothing_when_their_server_is_killed(client, busybox, second_server):
    script = """
        trap 'seq 501 1000; exit' TERM
        seq 500
        while :; do sleep 0.1; done"""
    with rekindle.Client(second_server.url) as follower:
        task = follower.submit(busybox, script, memory="64MiB")
        assert task.status().spec["image"] == busybox  # the runner reads it, so it was not uploaded
        events, output = task.events(), task.output()
        seen, printed = [next(events)], next(output).data

        second_server.kill()
        client.task(task.id).cancel()
        restart = threading.Timer(0.5, second_server.start)
        restart.start()
        printed += b"".join(piece.data for piece in output)
        seen += events
        restart.join()

    assert printed.split() == [b"%d" % n for n in range(1, 1001)]
    assert seen == list(client.task(task.id).events())
    assert seen[-1].type == "cancelled"


def test_patience_runs_out(second_server):
    with rekindle.Client(second_server.url, patience=0.2) as client:
        next(client.tasks(), None)
        second_server.kill()
        with pytest.raises(rekindle.UnreachableError, match=second_server.url):
            client.task("any").wait()
    with (
        rekindle.Client(second_server.url) as client,
        pytest.raises(rekindle.UnreachableError, match="rekindle dev"),
    ):
        client.task("any").wait(timeout=60)


def test_tokens(tmp_path, monkeypatch):
    token = "a-token-of-16-characters"
    (tmp_path / "tokens").write_text(f"owner alice {token}\n")
    server = SecondServer(tmp_path / "log", "--token-file", tmp_path / "tokens")
    try:
        with rekindle.Client(server.url) as client, pytest.raises(rekindle.UnauthorizedError):
            client.submit("unused", files={"large": bytes(8 << 20)})
        monkeypatch.setenv("REKINDLE_TOKEN", token + "\n")
        with rekindle.Client(server.url) as client:
            task = client.submit("unused", queue="unserved", files={"a": b"private"})
            assert task.status().spec["owner"] == "alice"
    finally:
        server.kill()


@pytest.mark.parametrize(
    ("image", "spec", "error", "text"),
    [
        ("unused", {"memroy": "1GiB"}, rekindle.InvalidError, 'did you mean "memory"'),
        ("unused", {"memory": 512}, rekindle.InvalidError, "unit"),
        ("unused", {"snapshot_every": "often"}, rekindle.InvalidError, "snapshot_every"),
        ("unused", {"input": float("nan")}, ValueError, "JSON"),
        ("unused", {"files": {"a": Path("/no/such/file")}}, FileNotFoundError, "/no/such/file"),
        ("oci:/no/such/layout", {}, FileNotFoundError, "/no/such/layout"),
        (f"oci:{Path(__file__).parent}", {}, rekindle.Error, "not an OCI layout"),
        (f"docker-archive:{__file__}:v1", {}, rekindle.Error, "read the image"),
    ],
)
def test_bad_submissions_name_their_cause(client, image, spec, error, text):
    with pytest.raises(error, match=text):
        client.submit(image, **spec)


def test_a_refusal_names_its_field(client):
    with pytest.raises(rekindle.InvalidError) as caught:
        client.submit("unused", vcpus=1000)
    assert (caught.value.status, caught.value.field) == (422, "vcpus")
    with pytest.raises(rekindle.NotFoundError, match="not an id"):
        client.task("../runners")
