"""The flow that needs no server: a release of what is stored, after any import."""

from typing import Any

from prefect import State, flow

from draftset.flows.flow_run import conduct
from draftset.gates.gate import gate
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.imports import import_replies
from draftset.pipeline.order import Order
from draftset.pipeline.prompts import prepare, select
from draftset.pipeline.publisher import Publisher, tokenize
from draftset.pipeline.run import Run


async def publish(run: Run, tasks: Conductor) -> None:
    prepared = await tasks.each(prepare, run.names, run.recipe, run.model, run.store, run.order)
    ledgers = await tasks.one(select, prepared, run)
    files = {name: ledgers[name] for name in run.order.files}
    await tasks.each(import_replies, files, run)

    async with Publisher(run) as publisher:
        accounts = await tasks.each(gate, publisher.ledgers, run.model, run.commands)
        passed = await publisher.decide(accounts)
        piles = await tasks.each(tokenize, passed, publisher.layout)
        await tasks.one(publisher.publish, piles)
        await tasks.try_each(publisher.export, publisher.exports)


@flow(name="draftset-publish", persist_result=False)
async def publish_flow(order: Order) -> State[Any]:
    """Make a gated release of what is stored. It works beside a live run."""
    return await conduct(publish, order)


@flow(name="draftset-import", persist_result=False)
async def import_flow(order: Order) -> State[Any]:
    """Put an old script's raw_responses.jsonl through the gates into a release."""
    return await conduct(publish, order)
