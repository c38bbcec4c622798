import base64
import time

import httpx
import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter.code_interpreter_sync import Sandbox


def test_state_persists(sandbox: Sandbox) -> None:
    first = sandbox.run_code("x = 20")
    second = sandbox.run_code("x + 22")
    assert first.results == []
    assert second.text == "42"
    assert first.execution_count
    assert second.execution_count == first.execution_count + 1


def test_runs_as_user_at_home(sandbox: Sandbox) -> None:
    cell = sandbox.run_code("import os; f'{os.getuid()} {os.getcwd()}'")
    assert cell.text == "1000 /home/user"


def test_stdout_and_stderr(sandbox: Sandbox) -> None:
    cell = sandbox.run_code("import sys; print('héllo'); print('oh', file=sys.stderr)")
    assert "".join(cell.logs.stdout) == "héllo\n"
    assert "".join(cell.logs.stderr) == "oh\n"


def test_output_is_streamed(sandbox: Sandbox) -> None:
    arrivals: list[float] = []
    code = "import time; print(1, flush=True); time.sleep(2); print(2)"
    sandbox.run_code(code, on_stdout=lambda _: arrivals.append(time.monotonic()))
    assert arrivals[-1] - arrivals[0] > 1


def test_output_keeps_its_order(sandbox: Sandbox) -> None:
    cell = sandbox.run_code("for i in range(100): print(i, flush=True)")
    assert "".join(cell.logs.stdout).split() == [str(i) for i in range(100)]


def test_plot(sandbox: Sandbox) -> None:
    cell = sandbox.run_code("import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()")
    [plot] = cell.results
    assert base64.b64decode(plot.png or "").startswith(b"\x89PNG")
    assert not plot.is_main_result
    assert cell.logs.stderr == []


def test_data_frame(sandbox: Sandbox) -> None:
    [table] = sandbox.run_code("import pandas; pandas.DataFrame({'price': [17]})").results
    assert (table.text or "").split() == ["price", "0", "17"]
    assert "<td>17</td>" in (table.html or "")
    assert table.is_main_result


def test_other_formats(sandbox: Sandbox) -> None:
    [result] = sandbox.run_code("display({'application/json': {'a': 1}, 'text/csv': 'a'}, raw=True)").results
    assert result.json == {"a": 1}
    assert result.extra == {"text/csv": "a"}


def test_exception(sandbox: Sandbox) -> None:
    error = sandbox.run_code("1 / 0").error
    assert error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in error.traceback
    assert "\x1b" not in error.traceback


def test_input_fails_and_does_not_wait(sandbox: Sandbox) -> None:
    error = sandbox.run_code("input()").error
    assert error
    assert error.name == "StdinNotImplementedError"


def test_variables_last_for_one_cell(sandbox: Sandbox) -> None:
    code = "import os; print(os.environ.get('NEW'), os.environ['HOME']); 1 / 0"
    during = sandbox.run_code(code, envs={"NEW": "it's\n\\", "HOME": "/tmp"})
    after = sandbox.run_code(code)
    assert "".join(during.logs.stdout) == "it's\n\\ /tmp\n"
    assert "".join(after.logs.stdout) == "None /home/user\n"


def test_hanging_up_interrupts(sandbox: Sandbox) -> None:
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time; kept = 7; time.sleep(600)", envs={"NEW": "1"}, timeout=3)
    assert sandbox.run_code("import os; kept, os.getenv('NEW')", timeout=60).text == "(7, None)"


def test_abandoned_cell_does_not_start(sandbox: Sandbox, server: httpx.Client) -> None:
    with server.stream("POST", "/execute", json={"code": "import time; ran = 0; time.sleep(600)"}):
        with pytest.raises(TimeoutException):
            sandbox.run_code("ran = 1", timeout=3)
        time.sleep(1)  # nothing shows when the server has seen the first connection close
    assert sandbox.run_code("ran", timeout=60).text == "0"


@pytest.mark.parametrize(
    "code", ["import os; os._exit(1)", "hoard = [b'x' * 2**20 + b'%d' % i for i in range(4096)]"]
)
def test_dead_kernel_is_replaced(sandbox: Sandbox, code: str) -> None:
    error = sandbox.run_code(f"old = 1; {code}").error
    assert error
    assert error.name == "KernelDied"
    assert sandbox.run_code("'old' in dir()").text == "False"


def test_bash(sandbox: Sandbox) -> None:
    cell = sandbox.run_code("echo $WORD $(sudo id -u); exit 3", language="bash", envs={"WORD": "hi"})
    assert "".join(cell.logs.stdout) == "hi 0\n"
    assert cell.error
    assert "exit status 3" in cell.error.value


def test_other_language(sandbox: Sandbox) -> None:
    with pytest.raises(SandboxException, match=r"not javascript.*commands\.run"):
        sandbox.run_code("1", language="javascript")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{", "not JSON"),
        ("[]", "JSON object"),
        ("{}", "code is required"),
        ('{"code": 1}', "code must be"),
        ('{"code": "", "env_vars": {"A": 1}}', "env_vars: 'A'"),
        ('{"code": "", "language": "python", "context_id": "a"}', "not both"),
    ],
)
def test_bad_request(server: httpx.Client, body: str, reason: str) -> None:
    response = server.post("/execute", content=body)
    assert response.status_code == 400
    assert reason in response.text


def test_health(server: httpx.Client) -> None:
    assert server.get("/health").json() == "OK"


def test_variables_last_through_a_pause_and_a_fork(sandbox: Sandbox) -> None:
    sandbox.run_code("kept = 42")
    sandbox.pause()
    sandbox.connect(timeout=3600)
    (fork,) = sandbox.fork()
    assert isinstance(fork, Sandbox)
    assert fork.run_code("kept += 1; kept").text == "43"
    assert sandbox.run_code("kept").text == "42"
    fork.kill()
