"""What `draftset compact` does."""

import asyncio
from contextlib import ExitStack

from draftset.cli.arguments import output_folder, resolved
from draftset.cli.flow_runner import order_to_publish
from draftset.cli.terminal import printable
from draftset.errors import InputError
from draftset.pipeline.compaction import Unused, rewrite
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.prompts import prepare, select
from draftset.pipeline.run import Run
from draftset.pipeline.state import read_state
from draftset.prompts.selection import prune
from draftset.recorded.dataset import tidy_catalogs
from draftset.store.merging import Merge
from draftset.store.store import Store
from draftset.wording import counted


def compact_store(output: str, *, drop_unused: bool, dry_run: bool) -> None:
    run = None
    if drop_unused:
        order = order_to_publish(output, partial=False, purpose="To find the unused replies of")
        run = Run(order.model_copy(update={"action": "compact"}), *resolved(order.load()))
    store = run.store if run else Store(output_folder(output))
    store.require()
    if run and not run.order.recipe and (last := read_state(store)) and last.recipe_was_changed:
        raise InputError(
            "The last run's flags changed its recipe, so the recipe's own replies would count as "
            "unused.\n  Give the recipe file in place of the output."
        )
    with ExitStack() as held:
        if dry_run:
            store.journal.copy_to_segments()
        else:
            leases = [held.enter_context(store.lease(each)) for each in ("run", "publish")]
            store.create()
            store.journal.adopt()
        before, unused = store.snapshot(), asyncio.run(_find_unused(run)) if run else None
        if run and not run.order.recipe:
            _say(f"Going by the last run's recipe, which has {', '.join(run.recipe.datasets)}.")
        if unused:
            _say(*unused.describe("Would remove" if dry_run else "Removing"))
        merge = Merge.of(before, unused.thinned if unused else {})
        no_merge = f"Nothing to merge: the store has {_size(before)}."
        if dry_run:
            would = f"Would rewrite {merge.segments:,} of {_size(before)}. Nothing was removed."
            _say(would if merge.segments else no_merge)
            return

        def check() -> None:
            for lease in leases:
                lease.check()

        rewrite(store, merge, check, run.rules if run else None, unused)
        if run:
            store.index(run.rules).save()
            prune([each.selection for each in run.results.ledgers.values()], store.output)
            tidy_catalogs(run.recipe, run.model, store.output, drops_unused=True)
            store.folder.remove("scratch")
        store.clear_drafts(at_once=True)
        merged = f"The store had {_size(before)}, and has {_size(store.snapshot())}."
        _say(merged if merge.segments else no_merge)


async def _find_unused(run: Run) -> Unused:
    tasks = Conductor(run.brake)
    prepared = await tasks.each(prepare, run.names, run.recipe, run.model, run.store, run.order)
    ledgers = await tasks.one(select, prepared, run)
    run.results.shrinkage.check_before_removing()
    return Unused.find(run.store, ledgers.values())


def _size(segments: dict[str, int]) -> str:
    return f"{counted(len(segments), 'segment')} ({sum(segments.values()) / 1e6:,.1f} MB)"


def _say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)
