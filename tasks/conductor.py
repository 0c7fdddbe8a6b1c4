"""Making each stage a Prefect task: retried, cached where that saves work, and drawn in order."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from prefect import State, Task, allow_failure
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import Pause

import draftset
from draftset.commands import Commands
from draftset.digest import digest
from draftset.errors import DraftsetError, StopCause, Stopped, TransientError
from draftset.gates.account import Account
from draftset.gates.gate import gate
from draftset.generation.brake import Brake
from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.pipeline.conductor import Conductor, Stage
from draftset.pipeline.prompts import prepare
from draftset.pipeline.publisher import tokenize
from draftset.pipeline.run import Run
from draftset.tasks.dask import dask_runner
from draftset.tasks.states import Sealed, task_state

_ON_DASK = (prepare, gate, tokenize)


@contextmanager
def prefect_conductor(run: Run) -> Iterator[Conductor]:
    with ExitStack() as exits:
        address = run.recipe.dask if run.order.action in ("generate", "publish") else ""
        runner = exits.enter_context(dask_runner(address, run.store.folder)) if address else None
        yield PrefectConductor(run.brake, runner)


class PrefectConductor(Conductor):
    """A task waits for the box before it: for its own dataset's task there, or else for all."""

    def __init__(self, brake: Brake, dask: Any) -> None:
        super().__init__(brake)
        self._dask = dask
        self._before: dict[str, State[Any]] = {}
        self._states: dict[str, State[Any]] = {}

    async def _box(self, stage: Stage, calls: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        self._before, self._states = self._states or self._before, {}
        return await super()._box(stage, calls)

    async def _call(self, stage: Stage, name: str, args: tuple[Any, ...]) -> Any:
        before = [self._before[name]] if name in self._before else self._before.values()
        wait_for = [allow_failure(state) for state in before]
        options = await asyncio.to_thread(_options, stage, name, args)
        try:
            # Bound in a partial, or Prefect would search the arguments for edges of its own.
            if self._dask and stage in _ON_DASK:
                task: Any = Task(_named(stage.__name__), **options)
                future = self._dask.submit(task, {"work": partial(stage, *args)}, wait_for)
                await self._brake.guard(asyncio.to_thread(future.wait))
                state = future.state
            else:
                task = Task(_here, **options)
                work = partial(super()._call, stage, name, args)
                state = await task(work, wait_for=wait_for, return_state=True)
        except Pause:  # Prefect has seen the suspension before we have
            self._brake.pull(Stopped(StopCause.SUSPENSION))
            return None
        self._states[name] = state
        result = await state.aresult(raise_on_failure=False)
        return result.outcome if isinstance(result, Sealed) else result  # or what it raised


async def _here(work: Callable[[], Awaitable[object]]) -> State[Any]:
    try:
        return task_state(await work())
    except DraftsetError as error:
        return task_state(error)


def _named(name: str) -> Callable[..., State[Any]]:
    """Dask's dashboard groups tasks by their function's name."""

    def on_dask(work: Callable[[], object]) -> State[Any]:
        try:
            return task_state(work())
        except DraftsetError as error:
            return task_state(error)

    on_dask.__name__ = name
    return on_dask


def _options(stage: Stage, name: str, args: tuple[Any, ...]) -> dict[str, Any]:
    title = f"{stage.__name__.replace('_', ' ')} {name}".strip()
    options = {
        "name": stage.__name__,
        "task_run_name": lambda: title,  # a plain string would be a template
        "retries": 3,
        "retry_delay_seconds": [2, 20, 120],
        "retry_condition_fn": lambda task, run, state: isinstance(state.data, TransientError),
    }
    if stage is not gate:
        return options | {"cache_policy": NO_CACHE, "persist_result": False}
    key = _gate_key(*args)
    return options | {"cache_key_fn": lambda context, parameters: key, "persist_result": True}


def _gate_key(ledger: Ledger, model: Model, commands: Commands) -> str:
    """The store's digest is in it, so a cached gate never vouches for segments that changed.
    So is the account's shape: one that was cached before a field was added would read as blank."""
    settings = model.settings, ledger.selection, ledger.settings, ledger.gates
    return digest(
        [draftset.__version__, ledger.store.digest(), ledger.rules.digest, commands],
        [Account.model_json_schema(), ledger.sampling, ledger.shares, ledger.pilot],
        [(each.sampling, each.keys.settings, bool(each.stand_ins)) for each in ledger.variants],
        [each.model_dump() for each in settings],
    )
