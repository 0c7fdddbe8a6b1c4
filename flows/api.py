"""A Prefect API to talk to: the configured one, or a temporary one of our own.

Prefect's own temporary server shares our process group, so Ctrl-C would kill it while the run
still has to report its end, and `kill -9` would leave it running.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from draftset.errors import DraftsetError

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
def prefect_api() -> Iterator[Callable[[], None]]:
    """Gives a function that waits until the API answers, so that other set-up can go first."""
    set_defaults()
    from prefect.settings import PREFECT_API_URL, temporary_settings

    if url := PREFECT_API_URL.value():
        yield lambda: _require_reachable(url)
        return
    with ExitStack() as stack:
        url, wait = stack.enter_context(_temporary_api())
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        stack.callback(_flush_logs_and_events)
        yield wait


@contextmanager
def _temporary_api() -> Iterator[tuple[str, Callable[[], None]]]:
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryFile() as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        process = subprocess.Popen(
            [sys.executable, "-m", "draftset.flows.api_process", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | _TEMPORARY,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        listener.close()

        def wait() -> None:
            give_up = time.monotonic() + _START_SECONDS
            while _problem():
                if process.poll() is not None or time.monotonic() > give_up:
                    log.seek(0)
                    tail = log.read().decode(errors="replace")[-1500:]
                    raise DraftsetError(f"The temporary Prefect server did not start:\n{tail}")
                time.sleep(0.2)

        try:
            yield url, wait
        finally:
            try:
                process.communicate(timeout=5)  # closing its input ends it
            except subprocess.TimeoutExpired:
                process.kill()


def _problem() -> Exception | None:
    from prefect import get_client

    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        return client.api_healthcheck()


def _require_reachable(url: str) -> None:
    if problem := _problem():
        raise DraftsetError(
            f"Cannot reach the Prefect API at {url.rpartition('@')[2]}: {problem}\n"
            "  Start it, or unset PREFECT_API_URL to use a temporary one."
        )


def _flush_logs_and_events() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)
