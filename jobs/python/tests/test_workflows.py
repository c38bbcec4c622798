"""Order among tasks, waits, signals, schedules and webhooks."""

import asyncio
import base64
import hmac
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from conftest import eventually, setting

import rekindle
from rekindle._http import Server


def test_a_task_is_held_back(client):
    start = datetime(2100, 1, 1, 9, 0, 0, 5000, timezone(timedelta(hours=1)))
    first = client.submit("unused", start_at=start, priority=-3, concurrency={"key": "k", "limit": 2})
    status = first.status()
    assert status.waits_for == [rekindle.Wait(until=start)]
    assert (status.spec["priority"], status.spec["concurrency"]) == (-3, {"key": "k", "limit": 2})

    second = client.submit("unused", start_at="2100-01-01T00:00:00Z")
    last = client.submit("unused", after=[first, second.id])
    assert last.status().spec["after"] == [first.id, second.id]
    first.cancel()
    second.cancel()
    assert last.wait().state == "failed"

    with pytest.raises(rekindle.InvalidError, match="time zone"):
        client.submit("unused", start_at=datetime(2100, 1, 1))


def test_a_task_and_a_sandbox_name_the_files_of_another(client, busybox):
    source = client.submit(busybox, "echo made > out", memory="64MiB")
    files = {"in": {"task": source, "path": "out"}}
    copy = client.submit("unused", files=files, queue="unserved")
    assert copy.cancel().spec["files"]["in"]["task"] == source.id
    source.wait()
    with client.create_sandbox(busybox, files=files, memory="64MiB") as box:
        assert box.status().spec["files"] == {"in": {"task": source.id, "path": "out"}}
        assert box.read_text("/workspace/in") == "made\n"


@pytest.mark.anyio
async def test_followers_outlast_a_wait_and_a_signal_is_sent_once(monkeypatch):
    url, exchange, lost = setting("TEST_PLAYED_URL"), Server.exchange, []

    async def lose_an_answer(server, method, path, **options):
        answer = await exchange(server, method, path, **options)
        if "/signals/" in path and not lost:
            lost.append(answer)
            raise server.unreachable(EOFError())
        return answer

    monkeypatch.setattr(Server, "exchange", lose_an_answer)
    async with (
        rekindle.AsyncClient(url) as client,
        httpx.AsyncClient(trust_env=False, timeout=None) as runner,
    ):
        task = await client.submit("unused")
        ended, events, output = asyncio.create_task(task.wait()), task.events(), task.output()
        await runner.post(f"{url}/suspend/{task.id}")
        while (await anext(events)).type != "waiting":
            pass
        assert (await anext(output)).data == b"before"

        (child,) = [found async for found in client.tasks(parent=task)]
        (status,) = [found async for found in client.tasks(state="waiting")]
        assert (child.parent, status.ended, ended.done()) == (task.id, False, False)
        assert status.waits_for == [rekindle.Wait(tasks=[child.id]), rekindle.Wait(signal="go")]

        await task.signal("go", {"ok": True})
        await task.signal("go")
        await runner.post(f"{url}/finish/{task.id}")
        assert (await ended).result == [{"ok": True}, None]
        assert [event.type async for event in events][-1] == "succeeded"
        assert [piece.data async for piece in output] == [b"after"]
        with pytest.raises(rekindle.ConflictError):
            await task.signal("go")
        with pytest.raises(rekindle.InvalidError, match="cannot name a signal"):
            await task.signal("../cancel")


def test_a_schedule_from_start_to_end(client):
    spec = {"owner": "ann", "queue": "unserved", "files": {"a": b"bytes"}, "timeout": 60}
    made = client.set_schedule("digest", "0 0 29 2 *", "unused", "date", timezone="Europe/Berlin", **spec)
    assert (made.overlap, made.task["timeout"], bool(made.next_at)) == ("skip", "1m", True)
    assert list(client.schedules(owner="ann")) == [made] == [client.schedule("digest", owner="ann")]
    assert client.pause_schedule("digest", owner="ann").next_at is None

    task = client.run_schedule("digest", owner="ann")
    with pytest.raises(rekindle.ConflictError):
        client.run_schedule("digest", owner="ann")
    task.cancel()
    resumed = client.resume_schedule("digest", owner="ann")
    assert (resumed.paused, resumed.last_task) == (False, task.id)

    client.remove_schedule("digest", owner="ann")
    with pytest.raises(rekindle.NotFoundError):
        client.schedule("digest", owner="ann")


def test_a_webhook_verifies_with_the_secret(client):
    key = base64.b64decode(client.webhook_secret(owner="ann").removeprefix("whsec_"))

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            signed = "{webhook-id}.{webhook-timestamp}.".format_map(self.headers).encode()
            signed += self.rfile.read(int(self.headers["Content-Length"]))
            signature = "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
            self.send_response(204 if signature == self.headers["webhook-signature"] else 410)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        url = f"http://127.0.0.1:{receiver.server_port}"
        task = client.submit("unused", queue="unserved", owner="ann", webhook=url)
        task.cancel()
        receiver.handle_request()
    (delivery,) = eventually(lambda: [d for d in task.status().deliveries if d.tries])
    assert (delivery.type, delivery.state, delivery.tries[0].status) == ("task.cancelled", "delivered", 204)
