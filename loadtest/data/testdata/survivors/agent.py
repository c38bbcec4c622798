"""An agent loop that knows nothing of Rekindle: ask the model, remember, go on."""

import os
import secrets
import time
import urllib.request

API = os.environ["API"]
ME = secrets.token_hex(8)


def ask(query: str) -> str:
    while True:  # as any SDK retries
        try:
            with urllib.request.urlopen(f"{API}/{query}&me={ME}") as reply:
                return str(reply.read().decode())
        except OSError:
            time.sleep(0.1)


context: list[bytes] = []
values: list[int] = []
while (value := ask(f"step?n={len(values)}")) != "done":
    values.append(int(value))
    if len(context) < 4:
        context.append(value.encode().ljust(10 << 20))
    print(len(values), flush=True)
    time.sleep(0.1)
assert [int(c) for c in context] == values[:4]
ask(f"answer?n={len(values)}&sum={sum(values)}")
