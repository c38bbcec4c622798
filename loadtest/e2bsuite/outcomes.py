"""A pytest plugin that leaves tests out by their exact names, and writes each test's outcome as JSON."""

import json
from pathlib import Path

import pytest

_results: dict[str, dict[str, str]] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--leave-out", action="append", default=[], help="a test's name; --deselect takes a prefix"
    )
    parser.addoption("--outcomes", type=Path, help="the file to write")


# Last, so that it counts only the tests that -k has chosen.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    left_out = config.getoption("--leave-out")
    for item in items:
        if item.nodeid in left_out:
            _results[item.nodeid] = {"outcome": "left out"}
        else:
            _results[item.nodeid] = {"outcome": "failed", "reason": "pytest stopped before its end"}
    items[:] = [item for item in items if item.nodeid not in left_out]


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "teardown":
        if report.passed or _results[report.nodeid]["outcome"] == "failed":
            return
    elif report.when == "setup" and report.passed:
        return
    _results[report.nodeid] = {"outcome": report.outcome, "reason": _reason(report)}


def pytest_sessionfinish(session: pytest.Session) -> None:
    session.config.getoption("--outcomes").write_text(json.dumps(_results, indent=1))


def _reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):  # a skip's file, line and reason
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longreprtext).partition("\n")[0]
