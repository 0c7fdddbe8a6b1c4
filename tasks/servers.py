"""Tasks that hold the GPUs: from server up to server down."""

import asyncio

from prefect import task

from draftset.generation.dispatcher import Dispatcher
from draftset.job import Job
from draftset.ledger.plan import Plan
from draftset.pipeline import bring_up
from draftset.pipeline.bring_up import Addresses
from draftset.pipeline.run import Run
from draftset.prompts.selection import Selection
from draftset.servers.checkup import Checkup, Expected
from draftset.tasks.board import show
from draftset.tasks.pages import probes_page, probes_summary
from draftset.tasks.policy import RETRIED


@task(task_run_name="server up", **RETRIED)
async def server_up(run: Run) -> Addresses:
    return await bring_up.start_server(run)


@task(task_run_name="health", **RETRIED)
async def health(run: Run, addresses: Addresses) -> Addresses:
    return await bring_up.await_health(run, addresses)


@task(task_run_name="probes", **RETRIED)
async def probes(job: Job, addresses: Addresses, expected: Expected) -> list[Checkup]:
    checkups = await bring_up.probe_servers(job, addresses.urls, expected)
    if checkups:
        show("probes", probes_summary(checkups), lambda: probes_page(checkups))
    bring_up.require_proven(checkups, expected)
    return checkups


@task(task_run_name="generate {plan.dataset}", **RETRIED)
async def generate(dispatcher: Dispatcher, selection: Selection, plan: Plan) -> Selection:
    await dispatcher.generate(selection, plan)
    return selection.model_copy()  # a new object, from which Prefect draws the edge to the gate


@task(task_run_name="server down", **RETRIED)
async def server_down(run: Run) -> Addresses:
    run.enter("stopping the server")
    await asyncio.to_thread(run.stop_server)
    return Addresses(attached=run.job.recipe.server.urls)


@task(task_run_name="seal", **RETRIED)
async def seal(job: Job) -> None:
    await asyncio.to_thread(job.store.journal.seal)
