"""An agent that asks a model for code and runs it, as a task that survives its own death.

Every reply and every run is followed by a checkpoint of the conversation and the files.
If the code is killed at max_memory, Rekindle starts this program again in a fresh VM, and it
goes on by running that same code: the model is not asked again. run_agent.py submits it.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request

import rekindle_task

Message = dict[str, str]

INSTRUCTIONS = """\
You reach a goal by running Python. To run a program, reply with one ```python block,
and you will be told what it printed. Files carry over between programs; variables do not.
When you have the answer, reply with it and no code."""

# These keep the conversation within the 512 KiB that a checkpoint's state may have.
MAX_TURNS = 30
MAX_OUTPUT = 4000

CODE_TIMEOUT = 600
MODEL_TIMEOUT = 600


def ask(model: str, messages: list[Message]) -> str:
    """Return the next reply of an OpenAI-compatible endpoint."""
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions",
        json.dumps({"model": model, "messages": messages}).encode(),
        {"Content-Type": "application/json"},
    )
    if key := os.environ.get("OPENAI_API_KEY"):
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request, timeout=MODEL_TIMEOUT) as response:
        return json.load(response)["choices"][0]["message"]["content"] or ""


def run(code: str) -> str:
    """Run a program, and return what to tell the model."""
    env = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    with tempfile.TemporaryFile() as output:
        try:
            command = [sys.executable, "-u", "-c", code]
            done = subprocess.run(command, env=env, stdout=output, stderr=output, timeout=CODE_TIMEOUT)
            ending = f"exit code {done.returncode}"
        except subprocess.TimeoutExpired:
            ending = f"killed after {CODE_TIMEOUT} seconds"
        output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT))
        return f"{output.read().decode(errors='replace')}[{ending}]"


def main() -> None:
    job = rekindle_task.input()
    opening = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": job["goal"]}]
    messages: list[Message] = rekindle_task.state(default=opening)

    # The last message alone says what comes next, so a resumed attempt needs no code of its own.
    while True:
        last = messages[-1]
        turns = sum(message["role"] == "assistant" for message in messages)
        if last["role"] != "assistant":
            if turns == MAX_TURNS:
                print(f"no answer after {MAX_TURNS} turns", file=sys.stderr)
                sys.exit(2)
            rekindle_task.progress(turns, MAX_TURNS, "asking the model")
            messages.append({"role": "assistant", "content": ask(job["model"], messages)})
        elif code := re.search(
            r"^```(?:python3?|py)\s*\n(.*?)^```", last["content"], re.DOTALL | re.MULTILINE
        ):
            rekindle_task.progress(turns, MAX_TURNS, "running its code")
            messages.append({"role": "user", "content": run(code[1])})
        else:
            rekindle_task.result({"answer": last["content"], "turns": turns})
            return
        rekindle_task.checkpoint(messages)
        print(f"--- {messages[-1]['role']}\n{messages[-1]['content']}", flush=True)


if __name__ == "__main__":
    main()
