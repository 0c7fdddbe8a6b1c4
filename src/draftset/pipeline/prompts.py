"""The stages before any server: reading prompts, and finding what the store lacks."""

import asyncio
import logging

from draftset.errors import DraftsetError
from draftset.generation.progress import Phase, Progress
from draftset.ledger.ledger import Ledger
from draftset.ledger.redo import Redo
from draftset.model import Model
from draftset.pipeline.ledgers import ledgers_of, requests_of
from draftset.pipeline.order import Order
from draftset.pipeline.plan import Plan, plan_of
from draftset.pipeline.plan_text import (
    describe,
    describe_budgets,
    describe_skips,
    why_replies_start_again,
)
from draftset.pipeline.recorded import prepare_with_replies
from draftset.pipeline.run import Run
from draftset.pipeline.shrink import Shrinkage
from draftset.prompts import prepare as preparing
from draftset.prompts import selection as selecting
from draftset.prompts.prepare import Prepared
from draftset.prompts.selection import Selection
from draftset.prompts.skips import UNSELECTED
from draftset.recipe.recipe import Recipe
from draftset.store.store import Store

logger = logging.getLogger(__name__)


def prepare(
    name: str, recipe: Recipe, model: Model, store: Store, order: Order, is_dry: bool = False
) -> Prepared:
    if name in recipe.recorded:
        return prepare_with_replies(name, recipe, model, store, order, is_dry)
    return preparing.prepare(recipe, name, model.control_tokens, store.output)


async def select(prepared: dict[str, Prepared], run: Run) -> dict[str, Ledger]:
    requests = {name: requests_of(name, run) for name in prepared}
    selections = await asyncio.to_thread(
        selecting.select, run.recipe, prepared, run.model.control_tokens, run.store.output, requests
    )
    run.results.shrinkage = await asyncio.to_thread(_check_sources, prepared, selections, run)
    run.state.phase = Phase.IMPORTING if run.order.files else Phase.PLANNING
    run.results.ledgers = await asyncio.to_thread(ledgers_of, selections, run)
    return run.results.ledgers


def _check_sources(
    prepared: dict[str, Prepared], selections: dict[str, Selection], run: Run
) -> Shrinkage:
    shrinkage = Shrinkage(run.recipe, run.order, run.store, run.clock.now())
    shrinkage.check_sources({name: each.survey for name, each in prepared.items()}, selections)
    return shrinkage


def to_rerun(ledgers: dict[str, Ledger], run: Run) -> dict[str, Ledger]:
    names = set(run.order.only).difference(run.recipe.recorded)
    return {name: ledger for name, ledger in ledgers.items() if name in names}


def to_plan(ledgers: dict[str, Ledger], run: Run) -> dict[str, Ledger]:
    """A dataset that has failed its shrink gate gets no GPU time."""
    unplanned = {*run.results.shrinkage.failures, *run.recipe.recorded}
    names = set(run.order.only or ledgers) - unplanned
    return {name: ledger for name, ledger in ledgers.items() if name in names}


def to_take(ledgers: dict[str, Ledger], run: Run) -> dict[str, Ledger]:
    """Also in a rerun of another, whose release needs them whole."""
    return {name: ledgers[name] for name in run.recipe.recorded}


def plan(ledger: Ledger, run: Run) -> Plan:
    name, selection = ledger.name, ledger.selection
    if selection.has_tools and run.model.serves_our_template:
        for variant in ledger.variants:
            run.model.tokenizer.require_tools(name, variant.sampling.template_options)
    if not selection.selected and run.recipe.on_fail == "publish_nothing":
        # It would fail its gate anyway, after the other datasets were paid for.
        skipped = selection.skipped.keys()
        if skipped.isdisjoint(UNSELECTED):
            advice = "Remove it, or give it another `sampling`."
        elif "duplicate" in skipped:
            advice = "List it before the dataset that has the same prompts."
        else:
            advice = "Widen its `languages` or its bounds on length, or remove it."
        advice += " Of duplicates, the earlier dataset keeps its copy." * ("duplicate" in skipped)
        lines = [f"{name} has no conversations left.", *describe_skips(ledger), f"  {advice}"]
        raise DraftsetError("\n".join(lines))
    redo = Redo(
        ledger.sampling.max_tokens,
        rejects=bool(run.order.only),
        can_go_on=not why_replies_start_again(ledger, run.recipe, run.model),
        refresh_until=run.state.refresh_until.get(name, 0),
    )
    return plan_of(ledger, redo, run.order.refresh_share(run.recipe))


async def announce(plans: dict[str, Plan], run: Run, *, in_full: bool = False) -> bool:
    """Says what the run will do. True if that needs a server."""
    run.results.plans = plans
    run.state.progress = {name: Progress(total=each.to_generate) for name, each in plans.items()}
    run.state.refresh_until = {name: each.redo.refresh_until for name, each in plans.items()}
    lines = await asyncio.to_thread(describe, plans, run.recipe, run.model, run.commands)
    needs_servers = any(each.to_generate for each in plans.values())
    if needs_servers or in_full:  # otherwise the summary follows at once, with the true mix
        lines += await asyncio.to_thread(describe_budgets, plans, run.results.ledgers)
    if needs_servers:
        embedded = f"Run {run.recipe.model.id} on the embedded engine."
        lines += run.launch.describe(in_full=in_full) or [embedded]
    logger.info("%s", "\n".join(lines if needs_servers else [*lines, "No server is needed."]))
    return needs_servers
