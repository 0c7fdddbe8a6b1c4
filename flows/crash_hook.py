"""Tidying up after a run that was killed. Prefect calls this in another process, so all that it
has to go by are the run's parameters."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from prefect import Flow, State
from prefect.client.schemas import FlowRun
from prefect.utilities.urls import url_for

from draftset.access import output_of
from draftset.errors import DraftsetError
from draftset.families.table import PLAIN
from draftset.flows.alerts import Alerts
from draftset.flows.block_settings import with_blocks
from draftset.launch.launcher import launcher_for
from draftset.pipeline.order import Order
from draftset.pipeline.summary import Summary
from draftset.store.store import Store
from draftset.tasks.artifacts import Artifacts

logger = logging.getLogger(__name__)


async def tidy_up(flow: Flow[..., Any] | None, flow_run: FlowRun, state: State[Any]) -> None:
    parameters = flow_run.parameters
    order = Order.model_validate(parameters.get("order") or {"recipe": parameters["recipe"]})
    if not (order.recipe or order.overrides):
        return  # a recipe given from Python is not among the parameters
    try:
        await asyncio.to_thread(_free_the_gpus_and_save, order)
    finally:
        if state.is_crashed():
            await _report_the_crash(order, flow_run, state)


async def _report_the_crash(order: Order, flow_run: FlowRun, state: State[Any]) -> None:
    summary = Summary(
        DraftsetError(f"The run crashed. {state.message}"),
        outcome="Its replies are kept, and the next run goes on from there.",
    )
    alerts = Alerts(order, url_for(flow_run))
    await Artifacts(str(flow_run.id)).close_with(summary)
    await alerts.load()
    alerts.send("the run crashed", summary.text)
    await alerts.sent()


def _free_the_gpus_and_save(order: Order) -> None:
    recipe, secrets = with_blocks(order.load())
    # Stopping needs no parser flags and no key, and never touches a live run's server.
    launcher = launcher_for(recipe, PLAIN, "")
    if launcher and launcher.down():
        logger.warning("Stopped the server that a killed run left behind.")
    with suppress(DraftsetError):  # the journal keeps them for the next run here
        store = Store(output_of(recipe, secrets))
        if not store.folder.is_local and store.lease().holder() is None:
            store.journal.copy_to_segments()


HOOKS: dict[str, Any] = {"on_crashed": [tidy_up], "on_cancellation": [tidy_up]}
