"""Tasks after the GPUs: gates, tokens, the release and its exports."""

from prefect import task

from draftset.errors import DraftsetError
from draftset.exports.export import export as export_release
from draftset.gates.account import Account
from draftset.job import Job
from draftset.pipeline import gating, publishing
from draftset.pipeline.deciding import Decision
from draftset.pipeline.publishing import Published
from draftset.prompts.selection import Selection
from draftset.recipe.export import ExportSettings
from draftset.release.reader import Release
from draftset.release.scatter import Scattered
from draftset.storage import Folder
from draftset.store.lease import Lease
from draftset.tasks.policy import RETRIED, cached_by


def _gate_inputs(job: Job, selection: Selection) -> object:
    recipe, name = job.recipe, selection.dataset
    settings = recipe.model, recipe.datasets[name], recipe.gates_of(name), selection
    return [
        job.store.digest(),
        job.rules.digest,
        job.samplings[name],
        [each.model_dump() for each in settings],
        [recipe.use_imported, job.imported, job.pilot, job.output_argument, job.way_to_rerun(name)],
    ]


@task(task_run_name="gate {selection.dataset}", **cached_by(_gate_inputs))
def gate(job: Job, selection: Selection) -> Account:
    return gating.gate(job, selection)


@task(task_run_name="passes {name}", **RETRIED)
async def passes(name: str, account: Account) -> Account:
    """Apart from `gate`, so that a failed gate is red in the UI and its counts are still cached."""
    if account.failure:
        raise DraftsetError(account.failure)
    return account.model_copy()


@task(task_run_name="tokenize {selection.dataset}", **RETRIED)
def tokenize(job: Job, selection: Selection, decision: Decision) -> Scattered:
    return publishing.tokenize(job, selection, decision)


@task(task_run_name="publish", **RETRIED)
def publish(
    job: Job, decision: Decision, scattered: list[Scattered], leases: list[Lease]
) -> Published:
    return publishing.publish(job, decision, scattered, leases)


@task(task_run_name="export {settings.format}", **RETRIED)
def export(job: Job, published: Published, settings: ExportSettings) -> str:
    release = Release.open(Folder(published.url, job.output.options))
    default = job.output.path(f"exports/{release.manifest.release}/{settings.format}")
    return export_release(
        release, settings, Folder(settings.to or default, job.output.options)
    ).summary
