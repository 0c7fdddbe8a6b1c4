"""Calling a flow's stages. Each is a plain function, which Prefect's conductor makes a task."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar

from draftset.errors import DraftsetError
from draftset.generation.brake import Brake

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Stage = Callable[..., Any]

_THREADS = 2  # each holds a pile of tokens, and more would only wait for the GIL


class Conductor:
    """Each method is one box of the diagram, and returns when all its calls have ended."""

    def __init__(self, brake: Brake) -> None:
        self._brake = brake
        self._threads = asyncio.Semaphore(_THREADS)

    async def one(self, stage: Callable[P, Awaitable[R]], *args: P.args, **_: P.kwargs) -> R:
        result: R = _results(await self._box(stage, {"": args}))[""]
        return result

    async def each(
        self,
        stage: Callable[Concatenate[T, P], R],
        items: Mapping[str, T],
        *args: P.args,
        **_: P.kwargs,
    ) -> dict[str, R]:
        """Side by side. One that fails does not cancel the others, and all failures are raised."""
        return _results(await self._box(stage, {n: (item, *args) for n, item in items.items()}))

    async def try_each(self, stage: Callable[[T], object], items: Mapping[str, T]) -> None:
        """The same, for a stage that keeps its own failures: the flow goes on after them."""
        await self._box(stage, {name: (item,) for name, item in items.items()})

    async def _box(self, stage: Stage, calls: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        started = (self._call(stage, name, args) for name, args in calls.items())
        outcomes = await asyncio.gather(*started, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException) and not isinstance(outcome, DraftsetError):
                raise outcome
        if self._brake.reason:
            raise self._brake.reason
        return dict(zip(calls, outcomes, strict=True))

    async def _call(self, stage: Stage, name: str, args: tuple[Any, ...]) -> Any:
        if inspect.iscoroutinefunction(stage):
            return await self._brake.guard(stage(*args))
        return await self._brake.guard(self._in_a_thread(stage, args))

    async def _in_a_thread(self, stage: Stage, args: tuple[Any, ...]) -> Any:
        async with self._threads:
            return await asyncio.to_thread(stage, *args)


def _results(outcomes: dict[str, Any]) -> dict[str, Any]:
    errors = {str(each): each for each in outcomes.values() if isinstance(each, DraftsetError)}
    if len(errors) > 1:
        raise type(next(iter(errors.values())))("\n".join(errors))
    for error in errors.values():
        raise error
    return outcomes
