"""What E2B's own tests do not cover: the walls between owners, refusals, and processes that last."""

import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

import httpx
import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    Template,
)

URL = os.environ["E2B_API_URL"]
OTHER_KEY = os.environ["TEST_OTHER_KEY"]


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox.create(metadata={"chat": "a b&c"}, envs={"GREETING": "hello"}, timeout=3600) as sandbox:
        yield sandbox


def read_until(sandbox: Sandbox, pid: int, line: str, wanted: str) -> None:
    terminal = sandbox.pty.connect(pid, timeout=240)
    sandbox.pty.send_stdin(pid, line.encode() + b"\n")
    shown = b""
    for _, _, output in terminal:
        shown += output or b""
        if wanted.encode() in shown:
            terminal.disconnect()
            return
    pytest.fail(f"the terminal showed {shown!r}")


def test_commands_and_files(sandbox: Sandbox) -> None:
    sandbox.files.write("notes/a.txt", "text")
    assert sandbox.commands.run("echo $GREETING; cat notes/a.txt").stdout == "hello\ntext"
    assert [entry.name for entry in sandbox.files.list("notes")] == ["a.txt"]
    with pytest.raises(CommandExitException, match="3"):
        sandbox.commands.run("exit 3")
    with pytest.raises(FileNotFoundException):
        sandbox.files.get_info("missing")


def test_a_signed_url_is_good_for_one_thing(sandbox: Sandbox) -> None:
    sandbox.files.write("/tmp/page.html", "<script>")
    url = sandbox.download_url("/tmp/page.html")
    page = httpx.get(url)
    assert (page.text, page.headers["Content-Type"]) == ("<script>", "application/octet-stream")
    assert "sandbox" in page.headers["Content-Security-Policy"]
    assert httpx.get(url.replace("page.html", "other")).status_code == 401
    assert httpx.post(url, content="x").status_code == 401
    assert httpx.get(sandbox.download_url("/tmp/page.html", use_signature_expiration=-5)).status_code == 401

    upload = sandbox.upload_url("/tmp/upload")
    assert httpx.post(upload, files={"file": ("/tmp/elsewhere", "sent")}).json()[0]["path"] == "/tmp/upload"


def test_a_repl_lasts_through_a_pause_and_a_fork(sandbox: Sandbox) -> None:
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80), timeout=0)
    terminal.disconnect()
    read_until(sandbox, terminal.pid, "exec python3 -Sq", ">>> ")
    read_until(sandbox, terminal.pid, "kept = 6; kept * 111", "666")
    assert sandbox.pause()
    assert not sandbox.is_running()
    sandbox.connect(timeout=3600)
    (fork,) = sandbox.fork()
    assert isinstance(fork, Sandbox)
    read_until(fork, terminal.pid, "kept += 1; kept * 111", "777")
    read_until(sandbox, terminal.pid, "kept * 1001", "6006")
    assert fork.kill()
    assert not fork.is_running()


def test_the_cli_shows_the_same_sandbox(sandbox: Sandbox) -> None:
    env = {"REKINDLE_URL": URL, "REKINDLE_TOKEN": os.environ["E2B_API_KEY"]}
    listing = [os.environ["TEST_PROGRAM"], "sandbox", "ls", "--json", "--tag", "chat=a b&c"]
    assert json.loads(subprocess.check_output(listing, env=env))["id"] == sandbox.sandbox_id


def test_another_owner_gets_nothing(sandbox: Sandbox) -> None:
    snapshot = sandbox.create_snapshot(name="mine", mode="filesystem").snapshot_id
    assert Sandbox.list(api_key=OTHER_KEY).next_items() == []
    assert Sandbox.list_snapshots(api_key=OTHER_KEY).next_items() == []
    assert not Sandbox.kill(sandbox.sandbox_id, api_key=OTHER_KEY)
    assert not Sandbox.delete_snapshot(snapshot, api_key=OTHER_KEY)
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(sandbox.sandbox_id, api_key=OTHER_KEY)
    with pytest.raises(SandboxException, match="no snapshot"):
        Sandbox.create(snapshot, api_key=OTHER_KEY)
    with pytest.raises(SandboxException, match="make e2b-images"):
        Sandbox.create(api_key=OTHER_KEY)
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    assert Sandbox.delete_snapshot("mine")


@pytest.mark.parametrize("port", ["49983", "49999"])
def test_the_ports_that_run_code_are_never_public(sandbox: Sandbox, port: str) -> None:
    by_header = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": port}
    by_host = {"Host": sandbox.get_host(int(port))}
    for headers in by_header, by_host:
        tokens = {"X-Access-Token": "guess", "X-API-Key": OTHER_KEY}
        assert httpx.get(f"{URL}/files?path=/etc/passwd", headers=headers | tokens).status_code in (401, 403)
    traffic = {"E2b-Traffic-Access-Token": sandbox.traffic_access_token or ""}
    for path in "/files?path=/etc/passwd", "/execute", "/contexts%2F..%2Fexecute":
        assert httpx.post(URL + path, headers=by_header | traffic).status_code == 401


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"volume_mounts": {"/data": "volume"}}, "a snapshot or a committed image"),
        ({"network": {"allow_out": ["https://example.com"]}}, "write only its host"),
        ({"memory_mb": 1}, "memory"),
    ],
)
def test_a_refusal_says_what_to_do(options: dict[str, Any], advice: str) -> None:
    with pytest.raises(SandboxException, match=advice):
        Sandbox.create(**options)


def test_a_template_build_says_what_to_do() -> None:
    with pytest.raises(Exception, match="rekindle sandbox commit"):
        Template.build(Template().from_base_image(), "built")
