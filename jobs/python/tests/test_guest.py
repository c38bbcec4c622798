"""rekindle_task's workflow calls, in a real VM."""

from pathlib import Path

from conftest import setting

import rekindle_task

PLANNER = """
import rekindle_task as task

child = task.spawn("a & b", {"command": "echo page >out; rekindle result 7"})
[ended] = task.wait([child])
task.fetch(child, "out", "got")
task.sleep(0.01)
errors = []
for call in (lambda: task.receive("go", timeout=0), lambda: task.fetch(child, "nothing", ".")):
    try:
        call()
    except task.Error as error:
        errors.append(type(error).__name__)
task.result([ended["state"], ended["result"], open("got").read(), task.wait([]), errors])
"""


def test_a_python_program_is_a_workflow(client):
    task = client.submit(
        image="oci:" + setting("TEST_PYTHON_LAYOUT"),
        command=["python3", "-c", PLANNER],
        files={"rekindle_task.py": Path(rekindle_task.__file__)},
    )
    assert task.wait().result == ["succeeded", 7, "page\n", [], ["Timeout", "Error"]]
