"""The stages before any server: reading prompts, and finding what the store lacks."""

import asyncio
import logging

from draftset.errors import DraftsetError
from draftset.generation.progress import Phase, Progress
from draftset.ledger.ledger import Ledger
from draftset.ledger.redo import Redo
from draftset.model import Model
from draftset.pipeline.order import Order
from draftset.pipeline.plan import Plan, plan_of
from draftset.pipeline.plan_text import describe, describe_skips, why_replies_start_again
from draftset.pipeline.recorded import prepare_with_replies
from draftset.pipeline.run import Run
from draftset.pipeline.shrink import Shrinkage
from draftset.prompts import prepare as preparing
from draftset.prompts import selection as selecting
from draftset.prompts.prepare import Prepared
from draftset.prompts.selection import Selection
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
    selections = await asyncio.to_thread(
        selecting.select, run.recipe, prepared, run.model.control_tokens, run.store.output
    )
    run.results.shrinkage = await asyncio.to_thread(_check_sources, prepared, selections, run)
    run.state.phase = Phase.IMPORTING if run.order.files else Phase.PLANNING
    run.results.ledgers = {name: _ledger(each, run) for name, each in selections.items()}
    return run.results.ledgers


def _check_sources(
    prepared: dict[str, Prepared], selections: dict[str, Selection], run: Run
) -> Shrinkage:
    shrinkage = Shrinkage(run.recipe, run.order, run.store, run.clock.now())
    shrinkage.check_sources({name: each.survey for name, each in prepared.items()}, selections)
    return shrinkage


def _ledger(selection: Selection, run: Run) -> Ledger:
    name, recipe, is_import = selection.dataset, run.recipe, bool(run.order.files)
    sampling = run.model.samplings[name]
    imported = Keys.imported(run.stored_model, sampling)
    keys = imported if is_import else Keys.generated(run.stored_model, sampling)
    is_recorded = name in recipe.recorded
    return Ledger(
        selection=selection,
        settings=recipe.datasets[name],
        sampling=sampling,
        gates=recipe.gates_of(name),
        store=run.store,
        rules=run.rules,
        keys=Keys.recorded(run.stored_model) if is_recorded else keys,
        stand_ins=imported if recipe.use_imported and not (is_import or is_recorded) else None,
        pilot=run.order.pilot,
    )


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
        run.model.tokenizer.require_tools(name, ledger.sampling.template_options)
    if not selection.selected and run.recipe.on_fail == "publish_nothing":
        # It would fail its gate anyway, after the other datasets were paid for.
        raise DraftsetError(
            f"{name} has no conversations left.\n{describe_skips(ledger)[0]}\n"
            "  Remove it. Of duplicates, the earlier dataset keeps its copy."
        )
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
    if needs_servers := any(each.to_generate for each in plans.values()):
        embedded = f"Run {run.recipe.model.id} on the embedded engine."
        lines += run.launch.describe(in_full=in_full) or [embedded]
    logger.info("%s", "\n".join(lines if needs_servers else [*lines, "No server is needed."]))
    return needs_servers
