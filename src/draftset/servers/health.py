"""Waiting for a server to be ready."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from draftset.clock import REAL_TIME, Clock
from draftset.errors import DraftsetError
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault

logger = logging.getLogger(__name__)

_REMINDER_SECONDS = 60


async def trouble(connection: Connection, clock: Clock = REAL_TIME) -> str:
    """Why the server is not ready, or "". Raises a Fault if nothing answers at all."""
    status = await connection.status("/health", clock.health_answer)
    if status == 404:  # behind a proxy that passes only the OpenAI routes
        status = await connection.status("/v1/models", clock.health_answer)
    # A wrong key or path will not mend with time; the probes report it.
    return f"its health check gives HTTP {status}" if status >= 500 or status == 429 else ""


async def problem_of(ask_for_trouble: Callable[[], Awaitable[str]]) -> str:
    try:
        return await ask_for_trouble()
    except Fault as fault:
        return f"it cannot be reached ({fault})"


def too_slow(server: str, waited: float, problem: str) -> DraftsetError:
    return DraftsetError(
        f"Health probe failed on {server}\n  After {waited:.0f} s, {problem}.\n"
        "  Check the URL and that the server runs. If it is still loading, set "
        "`server.start_timeout` to wait longer."
    )


async def wait_until_healthy(
    url: str,
    api_key: str,
    timeout: float,
    silence: float | None = None,
    clock: Clock = REAL_TIME,
) -> None:
    """`silence` is a shorter timeout for a server that does not even answer, where a wrong URL is
    likelier than a slow start."""
    started = reminded = clock.monotonic()
    async with Connection(url, api_key) as connection:
        while True:
            patience = timeout
            try:
                if not (problem := await trouble(connection, clock)):
                    return
            except Fault as fault:
                problem = f"it cannot be reached ({fault})"
                patience = timeout if silence is None else silence
            waited = clock.monotonic() - started
            if waited >= patience:
                raise too_slow(url, waited, problem)
            if clock.monotonic() - reminded >= _REMINDER_SECONDS:
                reminded = clock.monotonic()
                logger.info("Still waiting for %s after %.0f minutes.", url, waited / 60)
            await asyncio.sleep(min(2, 0.2 + waited / 10))
