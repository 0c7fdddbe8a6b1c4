"""Leaving the store's caches ready for the next run."""

from draftset.job import Job
from draftset.prompts.selection import Selection, prune


def tidy(job: Job, selections: dict[str, Selection]) -> None:
    job.store.index(job.rules).save()
    prune(list(selections.values()), job.output)
    for folder in job.output, job.store.folder, job.store.segments.folder:
        folder.clear_drafts()
