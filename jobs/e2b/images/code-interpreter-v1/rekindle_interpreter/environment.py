"""Environment variables that last for one cell. This module runs in the kernel."""

import os

_previous: dict[str, str | None] = {}


def override(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        _previous.setdefault(name, os.environ.get(name))
        os.environ[name] = value


def restore() -> None:
    while _previous:
        name, value = _previous.popitem()
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
