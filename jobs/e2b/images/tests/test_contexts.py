import pytest
from e2b import NotFoundException, SandboxException
from e2b_code_interpreter.code_interpreter_sync import Sandbox

ENDLESS = "import time; print('begun', end='', flush=True); time.sleep(600)"


def test_life_of_a_context(sandbox: Sandbox) -> None:
    context = sandbox.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert context in sandbox.list_code_contexts()

    assert sandbox.run_code("import os; mine = os.getcwd(); mine", context=context).text == "/tmp"
    assert sandbox.run_code("'mine' in dir()").text == "False"

    cell = sandbox.run_code(
        ENDLESS, context=context, on_stdout=lambda _: sandbox.restart_code_context(context)
    )
    assert cell.error
    assert cell.error.name == "ContextRestarting"
    assert (
        sandbox.run_code("import os; 'mine' in dir(), os.getcwd()", context=context).text == "(False, '/tmp')"
    )

    sandbox.remove_code_context(context)
    assert context not in sandbox.list_code_contexts()
    with pytest.raises(NotFoundException):
        sandbox.run_code("1", context=context)
    with pytest.raises(NotFoundException):
        sandbox.restart_code_context(context)


def test_removed_default_is_made_again(sandbox: Sandbox) -> None:
    [default] = [context for context in sandbox.list_code_contexts() if context.language == "python"]
    cell = sandbox.run_code(ENDLESS, on_stdout=lambda _: sandbox.remove_code_context(default))
    assert cell.error
    assert cell.error.name == "ContextRemoved"
    assert sandbox.run_code("1").execution_count == 1


@pytest.mark.parametrize(("cwd", "reason"), [("/nowhere", "not a folder"), ("/root", "Permission denied")])
def test_unusable_folder(sandbox: Sandbox, cwd: str, reason: str) -> None:
    before = sandbox.list_code_contexts()
    with pytest.raises(SandboxException, match=reason):
        sandbox.create_code_context(cwd=cwd)
    assert sandbox.list_code_contexts() == before
