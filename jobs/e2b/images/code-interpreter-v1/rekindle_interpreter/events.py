"""Turns a kernel's messages into the events that the SDKs read."""

import time
from typing import Any

Event = dict[str, Any]
Message = dict[str, Any]

_FORMATS = {
    "application/javascript": "javascript",
    "application/json": "json",
    "application/pdf": "pdf",
    "image/jpeg": "jpeg",
    "image/png": "png",
    "image/svg+xml": "svg",
    "text/html": "html",
    "text/latex": "latex",
    "text/markdown": "markdown",
    "text/plain": "text",
}


def from_message(message: Message) -> Event | None:
    """Returns None for a message that the SDKs have no use for."""
    content = message["content"]
    match message["msg_type"]:
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
        case "stream":
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case "execute_result":
            return _result(content["data"], main=True)
        case "display_data" | "update_display_data":
            return _result(content["data"], main=False)
        case "error":
            return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None


def error(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def _result(data: dict[str, Any], *, main: bool) -> Event:
    formats = {_FORMATS[mime]: value for mime, value in data.items() if mime in _FORMATS}
    if extra := {mime: value for mime, value in data.items() if mime not in _FORMATS}:
        formats["extra"] = extra
    if isinstance(text := formats.get("text"), str):
        formats["text"] = _unquote(text)
    return {"type": "result", "is_main_result": main, **formats}


def _unquote(text: str) -> str:
    """Programs written for E2B expect a string's value without the quotes of its repr."""
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text
