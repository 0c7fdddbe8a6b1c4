"""The evaluation: how much of a draft the model accepts, on one server or several."""

from draftset.errors import Stopped
from draftset.evaluation.evaluation import Evaluation
from draftset.evaluation.result import Result
from draftset.pipeline.conductor import Conductor


async def evaluate(evaluation: Evaluation, tasks: Conductor) -> Result:
    await tasks.one(evaluation.prompts)
    try:
        async with evaluation:
            await tasks.one(evaluation.server_up)
            await tasks.one(evaluation.probes)
            await tasks.one(evaluation.measure)
            await tasks.one(evaluation.speed)
            await tasks.one(evaluation.server_down)
    except Stopped:
        await evaluation.save_so_far()
        raise
    return await tasks.one(evaluation.report)
