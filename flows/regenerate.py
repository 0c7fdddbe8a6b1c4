"""The main flow: make the calls that the store lacks, then publish."""

from typing import Any

from prefect import State, flow

from draftset.flows.crash_hook import HOOKS
from draftset.flows.flow_run import conduct
from draftset.gates.gate import gate
from draftset.gates.resplit import resplit
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.order import Order
from draftset.pipeline.prompts import announce, plan, prepare, select, to_plan, to_rerun, to_take
from draftset.pipeline.publisher import Publisher, tokenize
from draftset.pipeline.recorded import take_replies
from draftset.pipeline.run import Run
from draftset.pipeline.servers import Servers
from draftset.pipeline.upkeep import merge, tidy


async def regenerate(run: Run, tasks: Conductor) -> None:
    async with Servers(run) as servers:
        prepared = await tasks.each(prepare, run.names, run.recipe, run.model, run.store, run.order)
        ledgers = await tasks.one(select, prepared, run)
        await tasks.each(take_replies, to_take(ledgers, run), run)
        await tasks.each(resplit, to_rerun(ledgers, run), run.model)
        plans = await tasks.each(plan, to_plan(ledgers, run), run)
        if await announce(plans, run):
            await tasks.one(servers.server_up)
            await tasks.one(servers.health)
            await tasks.one(servers.probes)
            await tasks.try_each(servers.generate, plans)
        await tasks.one(servers.server_down)
    await tasks.one(merge, run)

    async with Publisher(run) as publisher:
        accounts = await tasks.each(gate, publisher.ledgers, run.model, run.commands)
        passed = await publisher.decide(accounts)
        piles = await tasks.each(tokenize, passed, publisher.layout)
        await tasks.one(publisher.publish, piles)
        await tasks.try_each(publisher.export, publisher.exports)
        await tasks.one(tidy, run)


@flow(name="draftset-run", persist_result=False, **HOOKS)
async def run_flow(order: Order) -> State[Any]:
    """Generate what is new, changed or missing, and publish it if every gate passes."""
    return await conduct(regenerate, order)
