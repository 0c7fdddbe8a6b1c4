"""The stages before any server: reading prompts, and finding what the store lacks."""

import asyncio
import logging

from draftset.digest import digest
from draftset.errors import DraftsetError
from draftset.generation.progress import Phase, Progress
from draftset.ledger.ledger import Ledger
from draftset.ledger.redo import Redo
from draftset.ledger.variants import ShareHistory, Variant, shares_of
from draftset.model import Model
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
from draftset.store.keys import Keys
from draftset.store.store import Store

logger = logging.getLogger(__name__)


def prepare(
    name: str, recipe: Recipe, model: Model, store: Store, order: Order, is_dry: bool = False
) -> Prepared:
    if name in recipe.recorded:
        return prepare_with_replies(name, recipe, model, store, order, is_dry)
    return preparing.prepare(recipe, name, model.control_tokens, store.output)


async def select(prepared: dict[str, Prepared], run: Run) -> dict[str, Ledger]:
    requests = {name: _requests(name, run) for name in prepared}
    selections = await asyncio.to_thread(
        selecting.select, run.recipe, prepared, run.model.control_tokens, run.store.output, requests
    )
    run.results.shrinkage = await asyncio.to_thread(_check_sources, prepared, selections, run)
    run.state.phase = Phase.IMPORTING if run.order.files else Phase.PLANNING
    run.results.ledgers = await asyncio.to_thread(_ledgers, selections, run)
    return run.results.ledgers


def _check_sources(
    prepared: dict[str, Prepared], selections: dict[str, Selection], run: Run
) -> Shrinkage:
    shrinkage = Shrinkage(run.recipe, run.order, run.store, run.clock.now())
    shrinkage.check_sources({name: each.survey for name, each in prepared.items()}, selections)
    return shrinkage


def _ledgers(selections: dict[str, Selection], run: Run) -> dict[str, Ledger]:
    has_variants = any(run.model.variants.values())
    history = ShareHistory.read(run.store) if has_variants else ShareHistory()
    ledgers = {name: _ledger(each, history, run) for name, each in selections.items()}
    if run.lease.is_held:  # shares that a dry run tries out must leave no trace
        history.save_with({n: each.shares for n, each in ledgers.items() if each.shares}, run.store)
    return ledgers


def _ledger(selection: Selection, history: ShareHistory, run: Run) -> Ledger:
    name, recipe = selection.dataset, run.recipe
    own, variants = _variant(name, run), _variants(name, run)
    shares = history.leading_to(name, shares_of(variants), recipe.datasets)
    return Ledger(
        selection=selection,
        settings=recipe.settings_of(name),
        sampling=own.sampling,
        gates=recipe.gates_of(name),
        store=run.store,
        rules=run.rules,
        keys=own.keys,
        variants=variants,
        shares=shares if run.model.variants[name] else [],
        pilot=run.order.pilot,
    )


def _variants(dataset: str, run: Run) -> list[Variant]:
    listed = (each for each in run.recipe.datasets[dataset].variants if each.share)
    return [_variant(dataset, run, e.label, e.share) for e in listed] or [_variant(dataset, run)]


def _variant(dataset: str, run: Run, name: str = "", share: float = 1) -> Variant:
    """With no name, the dataset's own way of answering."""
    model, own = run.stored_model, run.model.samplings[dataset]
    sampling = run.model.variants[dataset].get(name, own)
    if dataset in run.recipe.recorded:
        return Variant(name, share, sampling, Keys.recorded(model))
    imported = Keys.imported(model, sampling)
    if run.order.files:
        return Variant(name, share, sampling, imported)
    # An imported reply followed no instruction, and is taken to have been made the dataset's way.
    stand_ins = imported if run.recipe.use_imported and sampling.digest == own.digest else None
    return Variant(name, share, sampling, Keys.generated(model, sampling), stand_ins)


def _requests(dataset: str, run: Run) -> set[str]:
    """A name for each of the keys under which it could find a reply."""
    keys = (keys for each in _variants(dataset, run) for keys in (each.keys, each.stand_ins))
    return {digest(each.settings) for each in keys if each}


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
        advice = (
            "Remove it, or give it another `sampling`. Of duplicates, the earlier dataset keeps "
            "its copy."
            if selection.skipped.keys().isdisjoint(UNSELECTED)
            else "Widen its `languages` or its bounds on length, or remove it."
        )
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
