"""The example agent, and with it rekindle_task, in a real VM."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import setting

REPLIES = [
    "A note first.\n```python\nopen('notes', 'a').write('one ')\nprint('noted')\n```",
    # This takes more than the first grant, and in the first attempt more than the ceiling too.
    """```python
with open('notes', 'a') as notes:
    notes.write('two')
import os
table = b'x' * ((140 if os.environ['REKINDLE_ATTEMPT'] == '1' else 70) << 20)
import time; time.sleep(0.5)  # gVisor's guest only samples its memory
print(len(table), open('notes').read())
```""",
    """```python
import sys
sys.path.append('/agent')
import rekindle_task
rekindle_task.checkpoint('x' * (4 << 20))
```""",
    "The answer is 42.",
]


class ScriptedModel(BaseHTTPRequestHandler):
    """Replies by the conversation's length, so that a repeated call would be answered, and recorded."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, request["model"], request["messages"]))
        reply = REPLIES[sum(message["role"] == "assistant" for message in request["messages"])]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"choices": [{"message": {"role": "assistant", "content": reply}}]}).encode()
        )


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_no_model_call_is_repeated_after_an_oom_kill(client, model):
    command = [sys.executable, Path(__file__).parents[1] / "examples/run_agent.py", "Find the answer."]
    command += ["--endpoint", f"http://host.rekindle.internal:{model.server_port}/v1", "--model", "scripted"]
    command += ["--image", "oci:" + setting("TEST_PYTHON_LAYOUT"), "--id", "agent"]
    command += ["--memory", "64MiB", "--max-memory", "128MiB"]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    assert run.stdout == "The answer is 42.\n"

    task = client.task("agent")
    status = task.status()
    attempts = [(a.outcome, a.began_with, a.resumed_from) for a in status.attempts]
    assert attempts == [("oom", "nothing", 0), ("succeeded", "checkpoint", 3)]
    assert status.attempts[-1].memory_bytes == 128 << 20
    assert status.result == {"answer": REPLIES[-1], "turns": 4}
    assert status.progress.message == "asking the model"

    [host] = task.traffic()
    assert (host.host, host.port, host.connections) == ("host.rekindle.internal", model.server_port, 4)
    assert host.sent_bytes > host.received_bytes > 0

    conversation = json.loads(task.state())
    assert model.calls == [("/v1/chat/completions", "scripted", conversation[:n]) for n in (2, 4, 6, 8)]
    # The killed run had written its note too, but after the checkpoint.
    assert conversation[5]["content"] == f"{70 << 20} one two\n[exit code 0]"
    assert "rekindle_task.Error: the state is over the limit" in conversation[7]["content"]
