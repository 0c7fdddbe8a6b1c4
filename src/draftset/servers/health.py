"""Waiting for a server to be ready."""

import asyncio
import logging
import textwrap
import time
from collections.abc import Callable

from draftset.errors import DraftsetError
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 30  # SGLang's /health generates a token, and itself gives up after 20 s
_REMINDER_SECONDS = 60


async def trouble(connection: Connection) -> str:
    """Why the server is not ready, or "". Raises a Fault if nothing answers at all."""
    status = await connection.status("/health", _ANSWER_SECONDS)
    if status == 404:  # behind a proxy that passes only the OpenAI routes
        status = await connection.status("/v1/models", _ANSWER_SECONDS)
    # A wrong key or path will not mend with time; the probes report it.
    return f"its health check gives HTTP {status}" if status >= 500 or status == 429 else ""


async def wait_until_healthy(
    url: str,
    api_key: str,
    timeout: float,
    death: Callable[[], str | None] | None = None,
    silence: float | None = None,
) -> None:
    """`death` gives the log of a launched server that has died. `silence` is a shorter timeout for
    a server that does not even answer, where a wrong URL is likelier than a slow start."""
    started = reminded = time.monotonic()
    async with Connection(url, api_key) as connection:
        while True:
            patience = timeout
            try:
                if not (problem := await trouble(connection)):
                    return
            except Fault as fault:
                problem = f"it cannot be reached ({fault})"
                patience = timeout if silence is None else silence
            if death and (log := await asyncio.to_thread(death)) is not None:
                raise DraftsetError(
                    f"The server for {url} died while starting. Its log ends:\n"
                    + textwrap.indent(log.strip(), "  ")
                )
            waited = time.monotonic() - started
            if waited >= patience:
                raise DraftsetError(
                    f"Health probe failed on {url}\n  After {waited:.0f} s, {problem}.\n"
                    "  Check the URL and that the server runs. If it is still loading, set "
                    "`server.start_timeout` to wait longer."
                )
            if time.monotonic() - reminded >= _REMINDER_SECONDS:
                reminded = time.monotonic()
                logger.info("Still waiting for %s after %.0f minutes.", url, waited / 60)
            await asyncio.sleep(min(2, 0.2 + waited / 10))
