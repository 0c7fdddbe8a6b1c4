"""A Prefect API to talk to: the configured one, or one of our own.

Prefect's own temporary server shares our process group, so Ctrl-C would kill it while the run
still has to report its end, and `kill -9` would leave it running.
"""

import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from draftset.errors import DraftsetError

logger = logging.getLogger(__name__)

_DEFAULTS = {
    "PREFECT_CLIENT_MAX_RETRIES": "8",  # its waits double, so this outlasts eight minutes' outage
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "DO_NOT_TRACK": "1",
}
_TEMPORARY = {
    "PREFECT_UI_ENABLED": "0",
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
}
_START_SECONDS = 180


def set_defaults() -> None:
    """Before Prefect is imported, which is when it reads them."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def prefect_api(ui_port: int = 0) -> Iterator[Callable[[], None]]:
    """Gives a function that waits until the API answers, so that other set-up can go first.

    With `ui_port`, a server of our own is a whole one: it has the UI, and fires schedules.
    """
    set_defaults()
    from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

    if url := PREFECT_API_URL.value():
        yield lambda: _require_reachable(url)
        return
    with closing(_OwnServer(ui_port)) as server:
        settings: dict[Any, str] = {PREFECT_API_URL: f"{server.url}/api"}
        settings |= {PREFECT_UI_URL: server.url} if ui_port else {}
        with temporary_settings(settings):
            try:
                yield server.wait_until_ready
            finally:
                _flush_logs_and_events()


class _OwnServer:
    """On loopback. We hold its socket, so requests wait while it starts or starts again."""

    def __init__(self, ui_port: int) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", ui_port))
        except OSError as error:
            raise DraftsetError(
                f"Cannot start Prefect on port {ui_port}: {os.strerror(error.errno or 0)}.\n"
                "  Choose another with --port or, if a Prefect server is there, set "
                f"PREFECT_API_URL=http://127.0.0.1:{ui_port}/api"
            ) from error
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._settings = _with_ui(self.url) if ui_port else _TEMPORARY
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._closed = threading.Event()
        self._process = self._start()

    def wait_until_ready(self) -> None:
        if not self._answers():
            self._log.seek(0)
            tail = self._log.read().decode(errors="replace")[-1500:]
            raise DraftsetError(f"The local Prefect server did not start:\n{tail}")
        if self._settings is not _TEMPORARY:
            threading.Thread(target=self._keep_alive, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._listener, self._log:
            try:
                self._process.communicate(timeout=5)  # closing its input ends it
            except subprocess.TimeoutExpired:
                self._process.kill()

    def _answers(self) -> bool:
        """Prefect's client would go on asking a server that has died for ten minutes."""
        give_up = time.monotonic() + _START_SECONDS
        with socket.create_connection(self._listener.getsockname()) as asking:
            asking.sendall(b"GET /api/health HTTP/1.0\r\n\r\n")
            asking.settimeout(0.2)
            while self._process.poll() is None and time.monotonic() < give_up:
                with suppress(TimeoutError, ConnectionError):
                    return asking.recv(1024).startswith(b"HTTP/1.1 200")
        return False

    def _start(self) -> subprocess.Popen[bytes]:
        descriptor = self._listener.fileno()
        return subprocess.Popen(
            [sys.executable, "-m", "draftset.flows.prefect_process", str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | self._settings,
            pass_fds=[descriptor],
            start_new_session=True,
        )

    def _keep_alive(self) -> None:
        while not self._closed.wait(2):
            if self._process.poll() is not None:
                logger.warning("The local Prefect server ended, and is started again.")
                self._process = self._start()


def _with_ui(url: str) -> dict[str, str]:
    from prefect.settings import PREFECT_HOME

    return {
        "PREFECT_SERVER_UI_API_URL": "/api",  # so that it works through an SSH tunnel
        "PREFECT_UI_URL": url,
        "PREFECT_UI_STATIC_DIRECTORY": str(PREFECT_HOME.value() / "ui"),  # not in site-packages
        # By default any web page that is open on this machine could read the blocks' secrets.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,
    }


def _require_reachable(url: str) -> None:
    from prefect import get_client

    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        problem = client.api_healthcheck()
    if problem:
        raise DraftsetError(
            f"Cannot reach the Prefect API at {url.rpartition('@')[2]}: {problem}\n"
            "  Start it, or unset PREFECT_API_URL to use a temporary one."
        )


def _flush_logs_and_events() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)
