"""The stretches of the diagram that more than one flow goes through."""

import asyncio
import functools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from draftset.errors import DraftsetError, StoppedEarly
from draftset.flows.workers import Workers, each, settle
from draftset.gates.account import Account
from draftset.job import Job
from draftset.pipeline.closing import release_summary
from draftset.pipeline.deciding import decide
from draftset.pipeline.publishing import is_published, publishing
from draftset.pipeline.reporting import write_failure_report
from draftset.pipeline.run import Run
from draftset.prompts.selection import Selection
from draftset.tasks.board import show
from draftset.tasks.edges import call
from draftset.tasks.pages import gates_page, gates_summary
from draftset.tasks.prompts import prepare, select
from draftset.tasks.release import export, gate, passes, publish, tokenize

logger = logging.getLogger(__name__)


async def read_prompts(job: Job, workers: Workers) -> dict[str, Selection]:
    names = job.recipe.datasets
    prepared = await each({n: workers.anywhere(prepare, job=job, name=n) for n in names})
    return await workers.here(select, job=job, prepared=prepared)


async def gate_all(
    job: Job, workers: Workers, selections: dict[str, Selection]
) -> dict[str, Account]:
    accounts = await each(
        {n: workers.anywhere(gate, job=job, selection=s) for n, s in selections.items()}
    )
    for name, account in accounts.items():
        way_to_rerun = "" if job.imported else job.way_to_rerun(name)
        page = functools.partial(gates_page, name, account, way_to_rerun)
        show(f"gates {name}", gates_summary(name, account), page)
    return accounts


async def release(
    job: Job,
    workers: Workers,
    selections: dict[str, Selection],
    *,
    run: Run | None,
    interruptions: dict[str, DraftsetError] | None = None,
    partial: bool = False,
) -> str:
    """Gate, tokenize, publish and export. Returns the closing summary."""
    async with publishing(job) as lease:
        job = await asyncio.to_thread(job.frozen)
        accounts = await gate_all(job, workers, selections)
        passed, _ = await settle({n: call(passes, name=n, account=accounts[n]) for n in accounts})
        if run:
            run.state.accounts = accounts
        decision = decide(job, accounts, interruptions or {}, partial=partial)
        if run:
            run.enter("publishing")
        stands = await asyncio.to_thread(is_published, job, decision)
        scattered = await each(
            {
                name: workers.anywhere(
                    tokenize, [passed[name]], job=job, selection=selections[name], decision=decision
                )
                for name in ([] if stands else decision.datasets)
            }
        )
        published = await workers.here(
            publish,
            list(passed.values()),
            job=job,
            decision=decision,
            scattered=list(scattered.values()),
            leases=[lease, run.lease] if run else [lease],
        )
        exports, failed_exports = await settle(
            {
                str(position): workers.here(export, job=job, published=published, settings=settings)
                for position, settings in enumerate(job.recipe.output.exports)
            }
        )
    summary = release_summary(job, decision, published, list(exports.values()))
    if problems := [*decision.problems, *map(str, failed_exports.values())]:
        raise DraftsetError("\n".join([*problems, summary]))
    if decision.stops:
        raise StoppedEarly("\n".join([*decision.stops, summary]))
    return summary


@asynccontextmanager
async def holding(job: Job) -> AsyncIterator[Run]:
    """The output's lease, and a report for a run that fails while it holds it."""
    with Run(job) as run:
        try:
            yield run
        except StoppedEarly:
            raise
        except DraftsetError as error:
            run.stop_server()
            report = ""
            with suppress(DraftsetError):
                report = f"\nReport: {write_failure_report(job, run.state.accounts, str(error))}"
            raise type(error)(f"{error}{report}") from error
