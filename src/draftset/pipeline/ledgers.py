"""A run's ledgers: each dataset's selection, with its variants and the keys of their replies."""

from draftset.digest import digest
from draftset.ledger.ledger import Ledger
from draftset.ledger.variants import ShareHistory, Variant, shares_of
from draftset.pipeline.run import Run
from draftset.prompts.selection import Selection
from draftset.store.keys import Keys


def ledgers_of(selections: dict[str, Selection], run: Run) -> dict[str, Ledger]:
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


def requests_of(dataset: str, run: Run) -> set[str]:
    """A name for each of the keys under which it could find a reply."""
    keys = (keys for each in _variants(dataset, run) for keys in (each.keys, each.stand_ins))
    return {digest(each.settings) for each in keys if each}
