"""Where the CPU-heavy tasks run: a few threads here, or a Dask cluster."""

import asyncio
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import Task

from draftset.errors import DraftsetError, InputError

R = TypeVar("R")

_THREADS = 2  # each holds a pile of tokens, and more would only wait for the GIL


class Workers:
    def __init__(self, dask_runner: Any = None) -> None:
        self._dask_runner = dask_runner
        self._threads = asyncio.Semaphore(_THREADS)

    async def here(self, task: Task[..., R], wait_for: Any = None, **arguments: Any) -> R:
        async with self._threads:
            result: R = await asyncio.to_thread(lambda: task(**arguments, wait_for=wait_for))
            return result

    async def anywhere(self, task: Task[..., R], wait_for: Any = None, **arguments: Any) -> R:
        if self._dask_runner is None:
            return await self.here(task, wait_for, **arguments)
        future = self._dask_runner.submit(task, arguments, wait_for)
        result: R = await asyncio.to_thread(future.result)
        return result


@contextmanager
def workers_at(scheduler: str) -> Iterator[Workers]:
    if not scheduler:
        yield Workers()
        return
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise InputError("The recipe sets `dask`: install draftset's `dask` extra.") from error
    with DaskTaskRunner(address=scheduler) as runner:
        try:
            runner.client.scheduler_info()
        except OSError as error:
            raise DraftsetError(f"Cannot reach the Dask scheduler {scheduler}: {error}") from error
        yield Workers(runner)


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
