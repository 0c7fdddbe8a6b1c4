"""The flows that publish without a server: from the store, and from an old script's file."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from prefect import State, flow

from draftset.flows.block_settings import with_blocks
from draftset.flows.conducting import conduct
from draftset.flows.stages import holding, read_prompts, release
from draftset.flows.workers import Workers, workers_at
from draftset.job import Job, output_of
from draftset.pipeline.importing import import_recipe
from draftset.pipeline.order import Order
from draftset.pipeline.planning import describe_skips
from draftset.store.store import Store
from draftset.tasks.prompts import import_file

logger = logging.getLogger(__name__)


@flow(name="draftset-publish", persist_result=False)
async def publish_flow(order: Order, partial: bool = False) -> State[Any]:
    """Make a gated release of what is stored. It works beside a live run."""
    return await conduct(_publish(order, partial))


@flow(name="draftset-import", persist_result=False)
async def import_flow(order: Order, file: str, name: str) -> State[Any]:
    """Put an old script's raw_responses.jsonl through the gates into a release."""
    return await conduct(_import(order, Path(file), name))


async def _publish(order: Order, partial: bool) -> str:
    recipe, secrets = with_blocks(order.load())
    job = await asyncio.to_thread(order.job, recipe, secrets)
    job.store.require()
    await asyncio.to_thread(job.store.journal.copy_to_segments)
    with workers_at(job) as workers:
        selections = await read_prompts(job, workers)
        return await release(job, workers, selections, run=None, partial=partial)


async def _import(order: Order, file: Path, name: str) -> str:
    recipe, secrets = with_blocks(order.load())
    recipe = import_recipe(recipe, Store(output_of(recipe, secrets)), name, file)
    job = await asyncio.to_thread(Job, recipe, secrets, imported=True)
    workers = Workers()
    async with holding(job) as run:
        run.enter("importing")
        selections = await read_prompts(job, workers)
        for line in describe_skips(job, selections[name]):
            logger.info("%s", line)
        await workers.here(import_file, [selections[name]], job=job, name=name)
        run.state.message = await release(job, workers, selections, run=run)
        return run.state.message
