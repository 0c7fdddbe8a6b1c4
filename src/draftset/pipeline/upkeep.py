"""The two stages that look after the store. Neither can fail a run, as no release needs them."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from draftset.errors import DraftsetError, Stopped
from draftset.ledger.uses import superseded_in
from draftset.pipeline.compaction import Unused, rewrite
from draftset.pipeline.run import Run
from draftset.prompts.selection import prune
from draftset.recorded.dataset import tidy_catalogs
from draftset.store.merging import Merge

logger = logging.getLogger(__name__)

_WORTH_MERGING = 8  # segments
_WORTH_RETIRING = 0.1  # of the index


async def merge(run: Run) -> None:
    """Before the gates, which would open each small segment once for every dataset."""
    await asyncio.to_thread(_merge, run)


async def tidy(run: Run) -> None:
    """After a release, under the publisher's lease."""
    await asyncio.to_thread(_tidy, run)


def _merge(run: Run) -> None:
    store = run.store
    with only_a_warning(run, "Small segments were not merged."), ExitStack() as held:
        merge = Merge.of(store.snapshot())
        if merge.segments >= _WORTH_MERGING and not store.lease("publish").holder():
            publishing = held.enter_context(store.lease("publish"))
            rewrite(store, merge, _check(run, publishing.check), run.rules)
    with only_a_warning(run, "The index was not saved."):
        store.index(run.rules).save()


def _tidy(run: Run) -> None:
    store, ledgers = run.store, list(run.results.ledgers.values())
    if run.recipe.output.drop_unused:
        with only_a_warning(run, "Unused replies were not removed."):
            _drop_unused(run)
    with only_a_warning(run, "The store's caches were not tidied."):
        index = store.index(run.rules)
        if index.repeats > _WORTH_RETIRING * len(index):
            index.retire(superseded_in(ledgers))
        index.save()
        prune([ledger.selection for ledger in ledgers], store.output)
        if not run.order.changes_recipe:
            drops = run.recipe.output.drop_unused and not run.results.shrinkage.failures
            tidy_catalogs(run.recipe, run.model, store.output, drops_unused=drops)
        store.clear_drafts()


def _drop_unused(run: Run) -> None:
    store, published = run.store, run.results.published
    if run.order.changes_recipe:
        run.results.upkeep.append("No reply was removed, because flags changed the recipe.")
    elif published and not published.decision.failures:
        unused = Unused.find(store, run.results.ledgers.values())
        rewrite(store, Merge.of(store.snapshot(), unused.thinned), _check(run), run.rules, unused)
        if unused.replies:
            run.results.upkeep.append(unused.describe("Removed")[0])


def _check(run: Run, other: Callable[[], None] = lambda: None) -> Callable[[], None]:
    def check() -> None:
        run.check()
        other()

    return check


@contextmanager
def only_a_warning(run: Run, what: str) -> Iterator[None]:
    try:
        yield
    except DraftsetError as error:
        if isinstance(error, Stopped) and (run.brake.reason or run.lease.is_lost):
            raise
        logger.warning("%s %s", what, error)
        run.results.upkeep += f"{what} {error}".splitlines()
