"""Tasks before any server: reading prompts, and finding what the store lacks."""

import logging

from prefect import task

from draftset.job import Job
from draftset.ledger.plan import Plan
from draftset.pipeline.importing import import_replies
from draftset.pipeline.planning import plan_dataset
from draftset.pipeline.resplitting import resplit_rejects
from draftset.prompts import prepare as preparing
from draftset.prompts import selection as selecting
from draftset.prompts.prepare import Prepared
from draftset.prompts.selection import Selection
from draftset.tasks.policy import RETRIED, cached_by

logger = logging.getLogger(__name__)


def _prepare_inputs(job: Job, name: str) -> object:
    """Prefect's cache does not notice deleted files, so it is asked only while they are there."""
    found = preparing.stored(job.recipe, name, job.control_tokens, job.output)
    return found and [job.output.url, found.model_dump()]


@task(task_run_name="prepare {name}", **cached_by(_prepare_inputs))
def prepare(job: Job, name: str) -> Prepared:
    return preparing.prepare(job.recipe, name, job.control_tokens, job.output)


@task(task_run_name="select", **RETRIED)
def select(job: Job, prepared: dict[str, Prepared]) -> dict[str, Selection]:
    return selecting.select(job.recipe, prepared, job.control_tokens, job.output)


@task(task_run_name="plan {selection.dataset}", **RETRIED)
def plan(job: Job, selection: Selection, refresh: float, is_rerun: bool) -> Plan:
    return plan_dataset(job, selection, refresh=refresh, is_rerun=is_rerun)


@task(task_run_name="re-split {selection.dataset}", **RETRIED)
def resplit(job: Job, selection: Selection) -> Selection:
    if saved := resplit_rejects(job, selection):
        logger.info(
            "%s: %d rejected replies were saved from their tokens.", selection.dataset, saved
        )
    return selection.model_copy()


@task(task_run_name="import {name}", **RETRIED)
def import_file(job: Job, name: str) -> None:
    logger.info("%s", import_replies(job, name))
