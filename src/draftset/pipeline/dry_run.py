"""What a run would do, without Prefect, a server, or a trace in a new output."""

from tempfile import TemporaryDirectory

from draftset.job import Job
from draftset.pipeline.order import Order
from draftset.pipeline.planning import describe, plan_dataset
from draftset.prompts.prepare import prepare
from draftset.prompts.selection import select
from draftset.storage import Folder


def dry_run(job: Job, order: Order) -> list[str]:
    recipe, tokens = job.recipe, job.control_tokens
    with TemporaryDirectory(prefix="draftset-") as scratch:
        if job.store.exists():
            job.store.journal.copy_to_segments()
        else:
            job = job.at(Folder(scratch, job.output.options))
        prepared = {name: prepare(recipe, name, tokens, job.output) for name in recipe.datasets}
        selections = select(recipe, prepared, tokens, job.output)
        refresh, is_rerun = order.refresh_share(recipe), bool(order.only)
        plans = {
            name: plan_dataset(job, selections[name], refresh=refresh, is_rerun=is_rerun)
            for name in order.datasets(recipe)
        }
        return describe(job, selections, plans)
