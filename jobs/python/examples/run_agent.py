"""Submit agent.py as a task, show its conversation as it goes, and print its answer."""

import argparse
import sys
from pathlib import Path
from urllib.parse import urlsplit

import rekindle
import rekindle_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goal")
    parser.add_argument("--endpoint", required=True, help="an OpenAI-compatible base URL, as the VM sees it")
    parser.add_argument("--model", required=True)
    parser.add_argument("--with-key", action="store_true", help="use the secret OPENAI_API_KEY")
    parser.add_argument("--image", default="python:3.13-slim")
    parser.add_argument("--memory", default="256MiB", help="to start with; it doubles as the agent needs it")
    parser.add_argument("--max-memory", default="1GiB", help="the most that it doubles to")
    parser.add_argument("--id", help="the task's id; run again with it to rejoin the task")
    args = parser.parse_args()

    with rekindle.Client() as client:
        task = client.submit(
            args.image,
            ["python3", "/agent/agent.py"],
            id=args.id,
            files={
                "/agent/agent.py": Path(__file__).with_name("agent.py"),
                "/agent/rekindle_task.py": Path(rekindle_task.__file__),
            },
            input={"goal": args.goal, "model": args.model},
            env={"OPENAI_BASE_URL": args.endpoint},
            # Bind it to the endpoint's host, and the model's code can find only a placeholder.
            secrets=["OPENAI_API_KEY"] if args.with_key else [],
            network={"allow": [urlsplit(args.endpoint).netloc]},  # the model, and nothing else
            memory=args.memory,
            max_memory=args.max_memory,
            retry_on_exit=[1],  # an exception, as when the endpoint is down, is retried after a pause
        )
        for piece in task.output():
            sys.stderr.buffer.write(piece.data)
            sys.stderr.buffer.flush()
        status = task.wait()
    if status.state != "succeeded":
        sys.exit(f"task {task.id} {status.state}: {status.message}")
    print(status.result["answer"])


if __name__ == "__main__":
    main()
