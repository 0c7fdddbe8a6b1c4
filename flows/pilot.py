"""The pilot: try a little of each dataset, keep the replies, and project the rest."""

import asyncio
from typing import Any

from prefect import State, flow

from draftset.flows.crash_hook import HOOKS
from draftset.flows.flow_run import conduct
from draftset.gates.gate import gate
from draftset.gates.resplit import resplit
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.decision import require_uninterrupted, with_interruptions
from draftset.pipeline.order import Order
from draftset.pipeline.prompts import announce, plan, prepare, select, to_plan, to_rerun
from draftset.pipeline.run import Run
from draftset.pipeline.servers import Servers
from draftset.pipeline.speed import measure_speed


async def pilot(run: Run, tasks: Conductor) -> None:
    async with Servers(run) as servers:
        prepared = await tasks.each(prepare, run.names, run.recipe, run.model, run.store, run.order)
        ledgers = await tasks.one(select, prepared, run)
        await tasks.each(resplit, to_rerun(ledgers, run), run.model)
        plans = await tasks.each(plan, to_plan(ledgers, run), run)
        if await announce(plans, run):
            await tasks.one(servers.server_up)
            await tasks.one(servers.health)
            await tasks.one(servers.probes)
            await tasks.try_each(servers.generate, plans)
            await tasks.one(servers.count_slots)
        await tasks.one(servers.server_down)

    accounts = await tasks.each(gate, to_plan(ledgers, run), run.model, run.commands)
    run.state.accounts = with_interruptions(accounts, run.results.interruptions, run.commands)
    require_uninterrupted(run.state.accounts, run.results.interruptions)
    ceiling = run.recipe.server.concurrency
    run.results.speed = await asyncio.to_thread(measure_speed, run.store, ceiling)


@flow(name="draftset-pilot", persist_result=False, **HOOKS)
async def pilot_flow(order: Order) -> State[Any]:
    """Try a little of each dataset, project the rest, and publish nothing."""
    return await conduct(pilot, order)
