"""Serves on the port that the SDKs expect."""

import socket

PORT = 49999


def main() -> None:
    # The imports take seconds under emulation. Meanwhile, connections wait in the backlog.
    listener = socket.create_server(("127.0.0.1", PORT))

    import asyncio

    from .server import serve

    asyncio.run(serve(listener))


main()
