"""Tidying up after a run that was killed. Prefect calls this in another process, so all that it
has to go by are the run's parameters."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from prefect import Flow, State, get_client
from prefect.client.schemas import FlowRun
from prefect.states import Cancelled
from prefect.utilities.urls import url_for

from draftset.access import output_of
from draftset.errors import DraftsetError
from draftset.families.table import PLAIN
from draftset.flows.alerts import Alerts
from draftset.flows.block_settings import with_blocks
from draftset.launch.sites import site_for
from draftset.pipeline.order import Order
from draftset.pipeline.summary import Summary
from draftset.recipe.recipe import Recipe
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


async def stop_its_server(
    flow: Flow[..., Any] | None, flow_run: FlowRun, state: State[Any]
) -> None:
    """All that an evaluation can leave behind."""
    if not flow_run.parameters.get("urls"):
        order = Order(recipe=flow_run.parameters["recipe"])
        await asyncio.to_thread(lambda: _free_the_gpus(with_blocks(order.load())[0]))


def _free_the_gpus(recipe: Recipe) -> None:
    """Stopping needs no parser flags and no key, and never touches a live run's server."""
    site = site_for(recipe, PLAIN, "")
    if site and site.down():
        logger.warning(
            "Stopped the server%s that a killed run left behind.", "s" * (site.replicas > 1)
        )


def _free_the_gpus_and_save(order: Order) -> None:
    recipe, secrets = with_blocks(order.load())
    _free_the_gpus(recipe)
    with suppress(DraftsetError):  # the journal keeps them for the next run here
        store = Store(output_of(recipe, secrets))
        if not store.folder.is_local and store.lease().holder() is None:
            store.journal.copy_to_segments()


def keep_our_message(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Once its hooks have returned, a runner writes a stock message over a cancelled run's own."""

    def read() -> State[Any] | None:
        with get_client(sync_client=True) as client:
            return client.read_flow_run(flow_run.id).state

    def put_back(message: str | None) -> None:
        with suppress(Exception), get_client(sync_client=True) as client:  # the summary has it too
            for _ in range(10):
                time.sleep(0.5)
                if (now := read()) and now.message != message:
                    client.set_flow_run_state(flow_run.id, Cancelled(message=message), force=True)

    # A runner can cancel a run twice, and then finds its own first message here.
    if (ours := read()) and ours.is_cancelled() and not str(ours.message).startswith("Flow run"):
        threading.Thread(target=copy_context().run, args=(put_back, ours.message)).start()


HOOKS: dict[str, Any] = {"on_crashed": [tidy_up], "on_cancellation": [tidy_up, keep_our_message]}
EVALUATION_HOOKS: dict[str, Any] = {
    "on_crashed": [stop_its_server],
    "on_cancellation": [stop_its_server, keep_our_message],
}
