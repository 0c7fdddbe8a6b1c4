"""Where the CPU-heavy tasks run: a few threads here, or a Dask cluster."""

import asyncio
import logging
import socket
import uuid
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

from prefect import Task
from prefect.settings import PREFECT_API_URL

import draftset
from draftset.errors import DraftsetError, InputError
from draftset.job import Job
from draftset.storage import Folder
from draftset.tasks.edges import call

logger = logging.getLogger(__name__)

R = TypeVar("R")

_THREADS = 2  # each holds a pile of tokens, and more would only wait for the GIL
_CONNECT_SECONDS = 10


class Workers:
    def __init__(self, dask_runner: Any = None) -> None:
        self._dask_runner = dask_runner
        self._threads = asyncio.Semaphore(_THREADS)

    async def here(self, task: Task[..., R], wait_for: Any = None, **arguments: Any) -> R:
        async with self._threads:
            return await asyncio.to_thread(lambda: call(task, wait_for, **arguments))

    async def anywhere(self, task: Task[..., R], wait_for: Any = None, **arguments: Any) -> R:
        if self._dask_runner is None:
            return await self.here(task, wait_for, **arguments)
        future = self._dask_runner.submit(task, arguments, wait_for)
        result: R = await asyncio.to_thread(future.result)
        return result


@contextmanager
def workers_at(job: Job) -> Iterator[Workers]:
    scheduler = job.recipe.dask
    if not scheduler:
        yield Workers()
        return
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise InputError("The recipe sets `dask`: install draftset's `dask` extra.") from error
    with ExitStack() as stack:
        try:
            runner = DaskTaskRunner(address=scheduler, client_kwargs={"timeout": _CONNECT_SECONDS})
            client = stack.enter_context(runner).client
        except (OSError, ValueError) as error:
            raise DraftsetError(
                f"Cannot reach the Dask scheduler {scheduler}: {error}\n"
                "  Check the recipe's `dask`, or remove it to do the work on this machine."
            ) from error
        _require_fit_workers(client, job.store.folder)
        yield Workers(runner)


def _require_fit_workers(client: Any, store: Folder) -> None:
    """A worker with a disk of its own would find no replies, and report them all as missing."""
    marker = f".dask-{uuid.uuid4().hex}"
    store.write(marker, b"")
    try:
        facts = draftset.__version__, store, marker, PREFECT_API_URL.value()
        problems = client.run(_unfitness, *facts, on_error="return")
    except ImportError as error:
        problems = {"of this cluster": error}
    finally:
        store.remove(marker)
    if not problems:
        logger.warning("The Dask cluster has no workers yet. The run waits for one.")
    for worker, problem in problems.items():
        if problem:
            raise InputError(
                f"The Dask worker {worker} cannot be used: {problem}\n  Every worker needs this "
                "draftset, the same storage, and a PREFECT_API_URL here that it can reach."
            )


def _unfitness(version: str, store: Folder, marker: str, api_url: str) -> str:
    if draftset.__version__ != version:
        return f"it has draftset {draftset.__version__}, and this is {version}."
    if not store.exists(marker):
        return f"it cannot see {store}."
    api = urlsplit(api_url)
    try:
        port = api.port or socket.getservbyname(api.scheme)
        socket.create_connection((api.hostname, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return f"it cannot reach the Prefect API on {api.hostname}: {error}."
    return ""


async def settle(
    calls: Mapping[str, Awaitable[R]],
) -> tuple[dict[str, R], dict[str, DraftsetError]]:
    """Every dataset's result or failure. One that fails does not cancel the others."""
    outcomes = await asyncio.gather(*calls.values(), return_exceptions=True)
    results, failures = {}, {}
    for name, outcome in zip(calls, outcomes, strict=True):
        if isinstance(outcome, DraftsetError):
            failures[name] = outcome
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results[name] = outcome
    return results, failures


async def each(calls: Mapping[str, Awaitable[R]]) -> dict[str, R]:
    """Every dataset's result, or all their failures at once."""
    results, failures = await settle(calls)
    if failures:
        kind = type(next(iter(failures.values())))
        raise kind("\n".join(dict.fromkeys(map(str, failures.values()))))
    return results
