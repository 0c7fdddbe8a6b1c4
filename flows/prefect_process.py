"""A Prefect API on an inherited socket, for as long as whoever started it lives.

python -m draftset.flows.prefect_process SOCKET_FD
"""

import socket
import sys
import threading

import uvicorn

from draftset.garbage import collect_seldom, skip_the_last_collection


def main() -> None:
    collect_seldom()  # before the long import
    skip_the_last_collection()
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app, factory=True, log_level="error"))

    def exit_with_the_parent() -> None:
        sys.stdin.read()  # the pipe closes even on `kill -9`
        server.should_exit = True

    threading.Thread(target=exit_with_the_parent, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
