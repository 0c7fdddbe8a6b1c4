"""What a run would do, without Prefect, a server, or a trace in a new output."""

from tempfile import TemporaryDirectory

from draftset.pipeline.conductor import Conductor
from draftset.pipeline.prompts import announce, plan, prepare, select, to_plan, to_take
from draftset.pipeline.recorded import foresee_replies
from draftset.pipeline.run import Run
from draftset.storage import Folder
from draftset.store.store import Store


async def dry_run(run: Run, tasks: Conductor) -> None:
    with TemporaryDirectory(prefix="draftset-") as scratch:
        if run.store.exists():
            run.store.journal.copy_to_segments()
        else:
            run.store = Store(Folder(scratch, run.store.output.options))
        needs = run.recipe, run.model, run.store, run.order
        prepared = await tasks.each(prepare, run.names, *needs, True)
        ledgers = await tasks.one(select, prepared, run)
        await tasks.each(foresee_replies, to_take(ledgers, run))
        await announce(await tasks.each(plan, to_plan(ledgers, run), run), run, in_full=True)
