"""The main flow: make the calls that the store lacks, then publish."""

import asyncio
import logging
import time
from typing import Any

from prefect import State, flow

from draftset.errors import DraftsetError, StoppedEarly
from draftset.flows.alerts import Alerts, alerting
from draftset.flows.block_settings import load_job
from draftset.flows.conducting import conduct
from draftset.flows.crash_hook import HOOKS
from draftset.flows.stages import gate_all, holding, read_prompts, release
from draftset.flows.workers import Workers, each, settle, workers_at
from draftset.generation.feed import Tripped
from draftset.ledger.plan import Plan
from draftset.pipeline.bring_up import dispatching, expected_of
from draftset.pipeline.closing import pilot_summary
from draftset.pipeline.order import Order
from draftset.pipeline.planning import describe
from draftset.pipeline.run import Run
from draftset.pipeline.tidying import tidy
from draftset.prompts.selection import Selection
from draftset.tasks.board import showing_progress
from draftset.tasks.edges import call
from draftset.tasks.prompts import plan, resplit
from draftset.tasks.servers import generate, health, probes, seal, server_down, server_up

logger = logging.getLogger(__name__)


@flow(name="draftset-run", persist_result=False, **HOOKS)
async def run_flow(order: Order) -> State[Any]:
    """Generate what is new, changed or missing, and publish it if every gate passes."""
    return await conduct(regenerate(order))


async def regenerate(order: Order) -> str:
    async with alerting(order, "the run failed") as alerts:
        return await _regenerate(order, alerts)


async def _regenerate(order: Order, alerts: Alerts) -> str:
    job = await asyncio.to_thread(load_job, order)
    with workers_at(job) as workers:
        async with holding(job) as run:
            run.enter("reading prompts")
            selections = await read_prompts(job, workers)
            plans = await _plan(run, workers, selections, order)
            interruptions: dict[str, DraftsetError] = {}
            if any(each.to_generate for each in plans.values()):
                generated, interruptions = await _generate(run, selections, plans, alerts)
                selections |= generated
            left = await call(server_down, selections, run=run)
            await call(seal, left, job=job)
            run.enter("gating")
            if order.pilot and not interruptions:
                run.state.accounts = await gate_all(job, workers, {n: selections[n] for n in plans})
                run.state.message = pilot_summary(job, selections, run.state.accounts, run.state)
            elif order.pilot:
                raise next(iter(interruptions.values()))
            else:
                run.state.message = await release(
                    job, workers, selections, run=run, interruptions=interruptions
                )
            await asyncio.to_thread(tidy, job, selections)
            return run.state.message


async def _plan(
    run: Run, workers: Workers, selections: dict[str, Selection], order: Order
) -> dict[str, Plan]:
    job = run.job
    for name in order.only:
        selections[name] = await workers.here(resplit, job=job, selection=selections[name])
    options = {"job": job, "refresh": order.refresh_share(job.recipe), "is_rerun": bool(order.only)}
    chosen = order.datasets(job.recipe)
    plans = await each({n: workers.here(plan, selection=selections[n], **options) for n in chosen})
    logger.info("%s", "\n".join(await asyncio.to_thread(describe, job, selections, plans)))
    return plans


async def _generate(
    run: Run, selections: dict[str, Selection], plans: dict[str, Plan], alerts: Alerts
) -> tuple[dict[str, Selection], dict[str, DraftsetError]]:
    needs_tools = any(selections[name].has_tools for name in plans)
    expected = expected_of(run.job, list(plans), needs_tools=needs_tools)
    addresses = await call(server_up, plans, run=run)
    addresses = await call(health, run=run, addresses=addresses)
    checkups = await call(probes, job=run.job, addresses=addresses, expected=expected)

    async def generate_or_alert(name: str) -> Selection:
        try:
            return await call(
                generate,
                checkups,
                dispatcher=dispatcher,
                selection=selections[name],
                plan=plans[name],
            )
        except Tripped as error:  # at once: the other datasets may go on for days
            alerts.send(f"the tripwire stopped {name}", str(error))
            raise
        except StoppedEarly as error:
            if not (run.stop_at and time.time() >= run.stop_at):
                alerts.send("the run stopped early", str(error))
            raise

    async with (
        dispatching(run, addresses, checkups, expected, plans) as dispatcher,
        showing_progress(run),
    ):
        return await settle({name: generate_or_alert(name) for name in plans})
