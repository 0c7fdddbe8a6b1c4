"""The stages of a dataset that brings its replies with it."""

import logging
from collections.abc import Callable
from functools import cache

from draftset.gates.verdict import Rules
from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.pipeline.moved_model import stored_model
from draftset.pipeline.order import Order
from draftset.pipeline.plan_text import describe_skips
from draftset.pipeline.run import Run
from draftset.prompts.prepare import Prepared
from draftset.recipe.recipe import Recipe
from draftset.recorded.dataset import RecordedDataset
from draftset.recorded.prepare import prepare_recorded
from draftset.recorded.taking import missing_rows, take
from draftset.store.keys import Keys
from draftset.store.store import Store
from draftset.wording import counted

logger = logging.getLogger(__name__)


def prepare_with_replies(
    name: str, recipe: Recipe, model: Model, store: Store, order: Order, is_dry: bool
) -> Prepared:
    @cache  # most nights, and on most workers, no index is needed
    def look_up() -> Callable[[str], bool]:
        index, keys = (
            store.index(Rules.of(model.tokenizer)),
            Keys.recorded(stored_model(recipe, store)),
        )
        return lambda call: bool(index.attempts(keys.of_recorded(call)))

    dataset = RecordedDataset(name, recipe, model, store.output)
    # A pilot takes no recorded reply, but has to tell whether they will fill a budget.
    reads_on = order.action == "generate" and (not order.pilot or name in recipe.budgets)
    saves = reads_on and not (is_dry or order.pilot)
    return prepare_recorded(dataset, lambda call: look_up()(call), reads_on=reads_on, saves=saves)


def take_replies(ledger: Ledger, run: Run) -> None:
    dataset = RecordedDataset(ledger.name, run.recipe, run.model, run.store.output)
    taken = take(dataset, ledger, run.state.started, run.check)
    _tell(ledger, f"took {counted(taken, 'new reply')}")


def foresee_replies(ledger: Ledger) -> None:
    rows = sum(map(len, missing_rows(ledger).values()))
    _tell(ledger, f"take the replies of {counted(rows, 'new row')}")


def _tell(ledger: Ledger, what: str) -> None:
    selection = ledger.selection
    first = f"{ledger.name}: of {counted(selection.selected, 'recorded conversation')}, {what}."
    notes = [f"  {note}" for note in selection.notes]
    logger.info("%s", "\n".join([first, *describe_skips(ledger), *notes]))
