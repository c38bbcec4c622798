"""`rekindle mcp`, through the official MCP client."""

import asyncio
import re

import httpx
import mcp
import pytest
from conftest import setting

import rekindle

pytestmark = pytest.mark.anyio

# The most text in one answer, and room for the remarks around it.
BOUND = 30_000 + 500


class Tools:
    def __init__(self, session):
        self.session = session

    async def call(self, tool, /, **arguments):
        return await self._text(tool, arguments, error=False)

    async def refusal(self, tool, /, **arguments):
        return await self._text(tool, arguments, error=True)

    async def _text(self, tool, arguments, error):
        result = await self.session.call_tool(tool, arguments)
        (content,) = result.content
        assert bool(result.is_error) == error, content.text
        assert len(content.text.encode()) < BOUND
        return content.text


def connect(url):
    return mcp.Client(
        mcp.StdioServerParameters(command=setting("TEST_PROGRAM"), args=["mcp"], env={"REKINDLE_URL": url})
    )


@pytest.fixture(scope="module")
async def tools():
    async with connect(setting("REKINDLE_URL")) as session:
        yield Tools(session)


async def test_every_tool_and_argument_is_described(tools):
    listed = (await tools.session.list_tools()).tools
    assert {tool.name for tool in listed if not tool.annotations.read_only_hint} == {
        *("submit_task", "cancel_task", "retry_task", "signal_task", "set_schedule", "control_schedule"),
        *("create_sandbox", "delete_sandbox", "run_command", "write_file", "edit_file"),
        *("sleep_sandbox", "fork_sandbox", "change_sandbox", "port_url", "set_image", "delete_image"),
    }
    for tool in listed:
        assert tool.description
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())


async def test_output_that_is_gone_is_an_error(tools, flooded):
    text = await tools.refusal("task_output", task=flooded.id)
    assert re.match(r"\d+ bytes of output are no longer kept. This is the rest:\n", text)


async def test_a_task_is_submitted_and_followed(tools, busybox):
    script = "seq 50000; seq 3 > out; rekindle progress 3 3 all; rekindle result - < /run/rekindle/input.json"
    spec = {"image": busybox, "command": "sh job", "files": {"job": script}, "input": {"big": 2**70 + 1}}
    task = re.match(r"task: (\S+)", await tools.call("submit_task", memory="64MiB", **spec))[1]

    lines = (await tools.call("wait_task", task=task, timeout_seconds=300)).splitlines()
    assert {"state: succeeded", "progress: 3 of 3 all", f'result: {{"big":{2**70 + 1}}}'} <= set(lines)

    output = await tools.call("task_output", task=task)
    cursor = re.fullmatch(r"1\n2\n.* bytes left out .*\n50000\n\[cursor (\d+)\]", output, re.DOTALL)[1]
    assert await tools.call("task_output", task=task, after=int(cursor)) == f"[no output]\n[cursor {cursor}]"
    assert await tools.call("read_task_file", task=task, path="/workspace/out") == "1\n2\n3\n"
    assert "out (6 bytes)\n" in await tools.call("read_task_file", task=task, path="/workspace")


async def test_waiting_is_bounded_and_cancelling_ends_a_task(tools, client):
    task = client.submit("unused", queue="unserved").id
    assert "state: queued" in await tools.call("wait_task", task=task, timeout_seconds=1)
    assert "advice: Move it to a queue" in await tools.call("task_status", task=task)
    corrected = await tools.call("retry_task", task=task, queue="default", memory="900GiB")
    assert "advice: Lower its memory" in corrected
    await tools.call("cancel_task", task=task)
    assert "state: cancelled" in await tools.call("task_status", task=task)


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("task_status", {"task": "absent"}, "absent"),
        ("task_status", {}, "task"),
        ("wait_task", {"task": "absent", "timeout_seconds": 601}, "1 to 600"),
        ("submit_task", {"image": "unused", "memory": "512"}, "unit"),
        ("submit_task", {"image": "unused", "files": {"a": {"from": __file__}}}, "string"),
        ("submit_task", {"image": "unused", "snapshot_every": "1ms"}, "from 100ms"),
        ("submit_task", {"image": "unused", "max_memory": "64MiB"}, "less than memory"),
        ("create_sandbox", {"image": "unused", "max_memory": "64MiB"}, "less than memory"),
        ("read_task_file", {"task": "absent", "path": "out"}, "/workspace/out"),
        ("submit_task", {"image": "unused", "after": ["absent"]}, "absent"),
        ("submit_task", {"image": "unused", "start_at": "tomorrow"}, "start_at"),
        ("list_tasks", {"state": "asleep"}, "waiting"),
        ("signal_task", {"task": "absent", "name": "go", "value": [1]}, "absent"),
        ("signal_task", {"task": "absent", "name": "../cancel"}, "cannot name a signal"),
        ("set_schedule", {"schedule": "a", "cron": "often", "task": {"image": "unused"}}, "cron"),
        ("control_schedule", {"schedule": "absent", "action": "pause"}, "absent"),
        ("control_schedule", {"schedule": "absent", "action": "stop"}, "pause, resume"),
        ("create_sandbox", {}, "image"),
        ("run_command", {"sandbox": "absent", "command": "true"}, "absent"),
        ("create_sandbox", {"image": "unused", "public_ports": [0]}, "1 to 65535"),
        ("fork_sandbox", {"sandbox": "absent"}, "absent"),
        ("change_sandbox", {"sandbox": "absent"}, "at least one"),
        ("change_sandbox", {"sandbox": "absent", "idle_timeout": "5"}, "unit"),
        ("change_sandbox", {"sandbox": "absent", "network": "open"}, "public"),
        ("port_url", {"sandbox": "absent", "port": 0}, "port"),
        ("set_image", {"name": "a"}, "either image or sandbox"),
        ("set_image", {"name": "a", "image": "unused", "sandbox": "absent"}, "either image or sandbox"),
        ("set_image", {"name": "a", "image": "unused", "owner": "ann"}, "owner"),
        ("delete_image", {"name": "absent"}, "absent"),
    ],
)
async def test_mistakes_are_tool_errors(tools, tool, arguments, cause):
    assert cause in await tools.refusal(tool, **arguments)


async def test_an_absent_server_is_a_tool_error(second_server):
    second_server.kill()
    async with connect(second_server.url) as session:
        assert "rekindle dev" in await Tools(session).refusal("task_status", task="any")


@pytest.fixture(scope="module")
async def sandbox(tools, busybox):
    spec = {"image": busybox, "id": "chat", "memory": "64MiB", "public_ports": [8000]}
    assert "sandbox: chat" in await tools.call("create_sandbox", **spec)
    yield "chat"
    assert "chat: running" in await tools.call("list_sandboxes")
    await tools.call("delete_sandbox", sandbox="chat")
    await tools.refusal("run_command", sandbox="chat", command="true")


async def test_commands(tools, sandbox):
    async def run(command, **more):
        return await tools.call("run_command", sandbox=sandbox, command=command, **more)

    result = await run("cat; echo $A; pwd >&2; exit 3", stdin="in\n", env={"A": "a"}, workdir="/tmp")
    assert result == "exit code: 3\nstdout:\nin\na\nstderr:\n/tmp\n"
    assert "timed out" in await run("sleep 600", timeout_seconds=1)
    flood = await run("seq 30000; seq 30000 >&2")
    assert flood.count("bytes left out") == flood.count("\n30000\n") == 2


async def test_files(tools, sandbox):
    script = {"sandbox": sandbox, "path": "/workspace/new/run.sh"}
    await tools.call("write_file", **script, content="#!/bin/sh\necho one\necho one\necho twö\n")
    await tools.call("run_command", sandbox=sandbox, command="chmod +x new/run.sh; mkdir new/sub")

    assert "2 times" in await tools.refusal("edit_file", **script, old_text="one", new_text="1")
    assert "not in" in await tools.refusal("edit_file", **script, old_text="three", new_text="3")
    assert "empty" in await tools.refusal("edit_file", **script, old_text="", new_text="3")
    await tools.call("edit_file", **script, old_text="twö", new_text="2")
    await tools.call("edit_file", **script, old_text="one", new_text="1", replace_all=True)

    assert await tools.call("read_file", **script) == "#!/bin/sh\necho 1\necho 1\necho 2\n"
    assert "1\n1\n2\n" in await tools.call("run_command", sandbox=sandbox, command=script["path"])
    assert (
        await tools.call("list_files", sandbox=sandbox, path="/workspace/new") == "run.sh (31 bytes)\nsub/\n"
    )
    assert "binary" in await tools.refusal("read_file", sandbox=sandbox, path="/bin/sh")


async def test_parallel_edits_all_hold(tools, sandbox):
    file = {"sandbox": sandbox, "path": "/workspace/letters"}
    await tools.call("write_file", **file, content="abcde")
    await asyncio.gather(*(tools.call("edit_file", **file, old_text=c, new_text=c.upper()) for c in "abcde"))
    assert await tools.call("read_file", **file) == "ABCDE"


async def test_a_long_file_is_read_in_pages(tools, sandbox):
    file, text = {"sandbox": sandbox, "path": "/workspace/long"}, "." + "€" * 25_000
    await tools.call("write_file", **file, content=text)
    pages = [await tools.call("read_file", **file)]
    while more := re.fullmatch(r"(.*)\n\[more follows: read again with offset (\d+)\]", pages[-1]):
        pages[-1:] = more[1], await tools.call("read_file", **file, offset=int(more[2]))
    assert (len(pages), "".join(pages)) == (3, text)


async def test_settings_and_ports(tools, sandbox):
    assert re.match(
        r"http://8000-chat.localhost:\d+/\n", await tools.call("port_url", sandbox=sandbox, port=8000)
    )
    changed = await tools.call("change_sandbox", sandbox=sandbox, idle_timeout="1h", network="none")
    assert {"idle timeout: 1h", "network: none", "public ports: [8000]"} <= set(changed.splitlines())
    assert "public ports" not in await tools.call("change_sandbox", sandbox=sandbox, public_ports=[])
    assert "?rekindle_link=" in await tools.call("port_url", sandbox=sandbox, port=8000)


async def test_a_sleeping_sandbox_is_forked_and_committed(tools, sandbox):
    await tools.call("write_file", sandbox=sandbox, path="/etc/motd", content="kept")
    asleep = await tools.call("sleep_sandbox", sandbox=sandbox)
    assert re.search(r"state: sleeping\n.*saved at: ", asleep, re.DOTALL)

    fork = await tools.call("fork_sandbox", sandbox=sandbox, id="branch")
    assert re.match(r"sandbox: branch\nstate: running\n.*last woke with: its files", fork, re.DOTALL)
    assert await tools.call("read_file", sandbox="branch", path="/etc/motd") == "kept"
    assert re.search(r"^branch: .*forked from chat", await tools.call("list_sandboxes"), re.MULTILINE)
    await tools.call("delete_sandbox", sandbox="branch")

    committed = await tools.call("set_image", name="saved", sandbox=sandbox)
    assert re.match(r"named:saved: .* of files from sandbox chat", committed)
    assert "chat: sleeping" in await tools.call("list_sandboxes")
    assert "kept" in await tools.call("run_command", sandbox=sandbox, command="cat /etc/motd")

    named = await tools.call("set_image", name="small", image="alpine:3")
    assert (await tools.call("list_images")).splitlines() == [named, committed]
    async with httpx.AsyncClient(base_url=setting("REKINDLE_URL"), trust_env=False) as http:
        cursor = (await http.get("/v1/images?limit=1")).json()["next"]
    assert await tools.call("list_images", cursor=cursor) == committed
    await tools.call("delete_image", name="saved")
    await tools.call("delete_image", name="named:small")
    assert await tools.call("list_images") == "[no named images]"


async def test_a_sandbox_with_secrets_is_not_committed(tools, client, busybox):
    with client.create_sandbox(busybox, memory="64MiB", secrets=["API_KEY"]) as box:
        assert "secrets" in await tools.refusal("set_image", name="leaky", sandbox=box.id)
    with pytest.raises(rekindle.NotFoundError):
        client.image("leaky")
