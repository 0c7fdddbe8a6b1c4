"""`draftset merge`, from the checks to the last line that it prints."""

import asyncio
from itertools import islice
from os.path import realpath

from draftset.errors import InputError
from draftset.ledger.ledger import Ledger
from draftset.ledger.redo import Redo
from draftset.ledger.uses import used_by
from draftset.ledger.variants import ShareHistory
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.identities import remember_identities
from draftset.pipeline.moved_model import remember_folder
from draftset.pipeline.plan import plan_of
from draftset.pipeline.plan_text import last_settings, unit_of
from draftset.pipeline.prompts import prepare, select
from draftset.pipeline.run import Run
from draftset.recipe.recipe import Recipe
from draftset.sharing.choice import Choice
from draftset.sharing.intake import Intake
from draftset.sharing.offer import Offer
from draftset.sharing.same_model import check_tokenizer, match_models
from draftset.storage import Folder
from draftset.store.attempts import Marks
from draftset.store.store import Store
from draftset.wording import counted

_TRIED_ON_THE_TOKENIZER = 20


def merge(run: Run, folder: Folder) -> list[str]:
    """Returns what to tell the user."""
    store, other = run.store, Store(folder)
    other.require()
    if realpath(folder.url) == realpath(store.output.url) and (
        folder.is_local or folder.options == store.output.options
    ):
        raise InputError(f"{folder} cannot be merged into itself. Give another run's output.")
    match_models(run, other)  # a refusal leaves no trace in a new output
    store.create()
    with run.lease:
        match = match_models(run, other)
        store.journal.adopt()
        if any(run.model.variants.values()):
            ShareHistory.read(store).adopt(ShareHistory.read(other), store)
        ledgers = asyncio.run(_ledgers(run))
        choice = Choice(offer := Offer(other, run.rules))
        choice.add_recipe(ledgers, match.model)
        takes_the_rest = match.is_only_model and match.model.id == run.stored_model.id
        if takes_the_rest:
            choice.add_the_rest(store.index(run.rules), store.disowned())
        some = Marks(islice(choice.wanted, _TRIED_ON_THE_TOKENIZER))
        check_tokenizer(offer.read(some), run.model.tokenizer, other)

        # Before any reply, so that none is ever here without them.
        remember_folder(run.recipe, run.stored_model, store)
        remember_identities(store, run.stored_model, match.identities)
        if not store.read_note("recipe", Recipe):
            store.write_note("recipe", run.recipe.without_server())
        intake = Intake(run, choice, match)
        intake.take_replies()
        begun = intake.take_beginnings()
        intake.take_disowned_periods()
        store.index(run.rules).save()

        lines = _describe_taken(intake, begun, ledgers, run, other)
        if choice.own_stand:
            both = counted(choice.own_stand, "conversation")
            lines.append(f"  For {both} that both outputs have, this one's replies stand.")
        if not takes_the_rest:
            why = (
                "has the model in another folder" if match.is_only_model else "has other models too"
            )
            lines.append(f"  It {why}, so only replies to this recipe's prompts could be taken.")
        if match.could_not_compare and intake.taken:
            lines.append("  The weights were not compared: one output has no record of its own.")
        if other.lease().holder():
            lines.append("  A run is live there. Merge again once it has ended, then publish.")
        return lines + [line for each in ledgers for line in _describe_dataset(each, run, other)]


async def _ledgers(run: Run) -> list[Ledger]:
    """Recorded replies come from their source alone."""
    tasks = Conductor(run.brake)
    prepared = await tasks.each(prepare, run.names, run.recipe, run.model, run.store, run.order)
    ledgers = await tasks.one(select, prepared, run)
    return [each for name, each in ledgers.items() if name not in run.recipe.recorded]


def _describe_taken(
    intake: Intake, begun: int, ledgers: list[Ledger], run: Run, other: Store
) -> list[str]:
    taken = len(intake.taken)
    if not (taken or begun):
        return [f"Took nothing: {other.output} has no reply that this output lacks."]
    rejects = f" ({intake.rejects:,} rejected, which the gates count)" if intake.rejects else ""
    unfinished = f", and {counted(begun, 'unfinished reply')}," if begun else ""
    used = len(intake.taken & used_by(ledgers)[0])
    lines = [
        f"Took {counted(taken, 'reply')} of {counted(intake.tokens, 'token')}{rejects}{unfinished} "
        f"from {other.output}",
        f"  This output's recipe uses {used:,} of them.",
    ]
    if used < taken:
        fate = "stay until `draftset compact --drop-unused`"
        if run.recipe.output.drop_unused:
            fate = "go after the next run, since the recipe has `output.drop_unused`"
        lines.append(f"  The rest are for other prompts, samplings or budgets, and {fate}.")
    return lines


def _describe_dataset(ledger: Ledger, run: Run, other: Store) -> list[str]:
    plan = plan_of(ledger, Redo(ledger.sampling.max_tokens), refresh=0)
    lines = [
        f"{ledger.name}: of {counted(plan.conversations, unit_of(plan))}, the next run reuses "
        f"{plan.conversations - plan.to_generate:,} and generates {plan.to_generate:,}."
    ]
    if gates := plan.doomed_gates:
        lines.append(
            f"  Its rejects will fail the {' and the '.join(gates)} gate. To sample them again:  "
            f"{run.commands.rerun(ledger.name)}"
        )
    theirs = last_settings(other).datasets.get(ledger.name)
    if plan.to_generate and theirs:
        ours = ledger.sampling.values | ledger.keys.sampling
        lines += [
            f"  Its {key} is {value!r} here and {theirs[key]!r} there, so their replies do not fit."
            for key, value in ours.items()
            if theirs.get(key, value) != value
        ]
    return lines
