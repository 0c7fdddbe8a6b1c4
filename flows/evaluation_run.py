"""An evaluation as a Prefect flow run, with its artifacts and its final state."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import State
from prefect.runtime import flow_run

from draftset.evaluation import text
from draftset.evaluation.evaluation import Evaluation
from draftset.flows.block_settings import with_blocks
from draftset.flows.cancellation import stopping_on_request
from draftset.flows.evaluate import evaluate
from draftset.flows.flow_run import ending, prefect_handler
from draftset.generation.brake import Brake
from draftset.pipeline.log import logging_to
from draftset.pipeline.order import Order
from draftset.pipeline.run import as_failure
from draftset.pipeline.summary import Summary
from draftset.tasks import pages
from draftset.tasks.artifacts import LAST_CALL_SECONDS, Artifacts
from draftset.tasks.conductor import PrefectConductor

_PROGRESS_SECONDS = 5


async def conduct_evaluation(
    order: Order, urls: list[str], sources: list[str], limit: int | None
) -> State[Any]:
    def open_it() -> Evaluation:
        return Evaluation(
            *with_blocks(order.load()), urls, sources, limit, Path(order.recipe).parent
        )

    brake, artifacts, cards = Brake(), Artifacts(flow_run.id), dict[str, pages.Page]()
    with stopping_on_request(brake), logging_to(prefect_handler()):
        try:
            evaluation = await brake.guard(asyncio.to_thread(open_it))
            follower = asyncio.create_task(_follow(evaluation, artifacts))
            try:
                result = await evaluate(evaluation, PrefectConductor(brake, None))
            finally:
                follower.cancel()
                cards |= _cards(evaluation)
            summary = Summary(text.failure(result), text.headline(result), text.saved(result))
            cards["evaluation"] = pages.report(text.weakest_line(result), text.parts(result))
        except Exception as error:
            summary = Summary(as_failure(error))
        summary.log()
        await artifacts.close_with(summary)
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_CALL_SECONDS):
                for key, page in reversed(cards.items()):
                    await artifacts.post(key, page)
    return ending(summary)


async def _follow(evaluation: Evaluation, artifacts: Artifacts) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        for key, page in _cards(evaluation).items():
            await artifacts.post(key, page)


def _cards(evaluation: Evaluation) -> dict[str, pages.Page]:
    done, total = evaluation.progress
    progress = pages.Page(f"{done:,} of {total:,} prompts", round(100 * done / max(1, total), 1))
    probes = {"probes": pages.probes(evaluation.checkups)} if evaluation.checkups else {}
    return {"progress": progress} | probes
