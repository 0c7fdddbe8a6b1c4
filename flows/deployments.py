"""A recipe's deployments, and the runner that starts their runs."""

import asyncio
import logging
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, State, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.settings import temporary_settings
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from draftset.access import output_of
from draftset.blocks import DraftsetServer, DraftsetStorage
from draftset.errors import DraftsetError, InputError
from draftset.flows import forms
from draftset.flows.block_settings import with_blocks
from draftset.flows.crash_hook import tidy_up
from draftset.recipe.recipe import Recipe
from draftset.store.store import Store

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2  # how soon a run starts after the click

Schedules = dict[str, Schedule | None]


def schedules_of(recipe: Recipe, path: Path) -> Schedules:
    """By the kind of deployment."""
    server = recipe.server
    has_servers = server.attaches or server.launches or server.block
    return {
        "regenerate": _schedule(recipe, "cron", path),
        "rerun": None,
        "check": _schedule(recipe, "check_cron", path) if has_servers else None,
        "evaluate": None,
    }


async def serve(
    recipe: Recipe, path: Path, schedules: Schedules, announce: Callable[[Schedules], None]
) -> None:
    """Until a signal comes. `announce` is given the schedules by deployment name."""
    for block in (DraftsetServer, DraftsetStorage):
        await block.aregister_type_and_schema()
    runner = Runner(query_seconds=_POLL_SECONDS, prefetch_seconds=0)
    stem = re.sub(r"[^\w.]+", "-", path.stem)
    ids = {
        kind: await _deploy(runner, getattr(forms, kind), f"{stem}-{kind}", schedule, recipe, path)
        for kind, schedule in schedules.items()
    }
    with suppress(DraftsetError):  # its blocks may be yet to be made in the UI
        await _close_dead_runs(recipe, [ids["regenerate"], ids["rerun"]])
    announce({f"{stem}-{kind}": schedule for kind, schedule in schedules.items()})
    for number in (signal.SIGINT, signal.SIGHUP):  # the runner itself minds only SIGTERM
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, runner.handle_sigterm)
    await runner.start()


def _schedule(recipe: Recipe, key: str, path: Path) -> Schedule | None:
    cron = getattr(recipe.schedule, key)
    try:
        return Cron(cron, timezone=recipe.schedule.timezone) if cron else None
    except ValueError:
        raise InputError(
            f"{path}: `schedule.{key}` is {cron!r}, which is not a cron expression.\n"
            "  Write minute, hour, day, month and weekday, such as 0 22 * * *"
        ) from None


async def _deploy(
    runner: Runner,
    flow: Flow[..., Any],
    name: str,
    schedule: Schedule | None,
    recipe: Recipe,
    path: Path,
) -> UUID:
    # No concurrency limit: Prefect would kill the run when it cannot renew one during an outage.
    deployment = await flow.ato_deployment(
        name,
        schedules=[schedule] if schedule else [],
        parameters={"recipe": str(path)},
        description=(flow.description or "").splitlines()[0],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    # Or a cron that was taken out of the recipe would go on firing.
    with temporary_settings({"deployments.clear_schedules_on_empty": True}):
        identity = await runner.aadd_deployment(deployment)
    form = flow.parameters.model_copy(deep=True)
    if field := form.properties.get("datasets"):
        field["items"] = {"type": "string", "enum": list(recipe.datasets)}  # a list to pick from
        async with get_client() as client:
            update = DeploymentUpdate(parameter_openapi_schema=form.model_dump_for_openapi())
            await client.update_deployment(identity, update)
    return identity


async def _close_dead_runs(recipe: Recipe, deployments: list[UUID]) -> None:
    """After a reboot, nobody has told Prefect of them, and their server may still hold the GPUs."""
    unfinished = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": deployments}, "state": {"type": {"any_": ["RUNNING"]}}}
    )
    async with get_client() as client:
        runs = await client.read_flow_runs(flow_run_filter=unfinished)
        if not runs or await asyncio.to_thread(_is_in_use, recipe):
            return
        for run in runs:
            state: State[None] = Crashed(message="Its process was gone when serving began again.")
            await client.set_flow_run_state(run.id, state, force=True)
            await tidy_up(None, run, state)


def _is_in_use(recipe: Recipe) -> bool:
    return Store(output_of(*with_blocks(recipe))).lease().holder() is not None
