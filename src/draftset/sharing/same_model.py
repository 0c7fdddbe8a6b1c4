"""Whether another output's replies are this model's."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer
from draftset.pipeline.identities import known_identities, other_models
from draftset.pipeline.moved_model import fingerprint_of, stored_fingerprint, stored_model
from draftset.pipeline.plan_text import last_settings
from draftset.pipeline.run import Run
from draftset.recipe.model import ModelSettings
from draftset.recipe.recipe import Recipe
from draftset.release.reader import Release
from draftset.servers.identity import Identity, recognise
from draftset.store.attempts import PackedAttempt, to_ids
from draftset.store.store import Store

_WEIGHTS = ("*.safetensors", "*.bin", "*.gguf")
_TEXT_CHARS = 24
_TO_MIX = "To mix the two on purpose, merge into a recipe with `server.ignore_probes: [weights]`."


@dataclass(frozen=True)
class Match:
    model: ModelSettings  # as the other output's keys have it
    is_only_model: bool  # a key does not tell whose it is
    identities: list[Identity]  # this output's, with those that it gains
    names: dict[str, str]  # ours for each of the other's identities
    could_not_compare: bool  # the weights, though this output has replies of its own


def match_models(run: Run, other: Store) -> Match:
    """Raises unless the other output has replies of this output's model."""
    ours, models = run.stored_model, _models_of(other)
    reasons = [_difference(run, each, other) for each in models]
    if "" not in reasons:
        raise InputError(
            f"{other.output} has replies of {_label(models[0])}, and {run.store.output} is for "
            f"{_label(run.recipe.model)}.\n  {reasons[0]}"
        )
    theirs, may_mix = models[reasons.index("")], "weights" in run.recipe.server.ignore_probes
    known, offered = known_identities(run.store, ours), known_identities(other, theirs)
    could_not_compare = not offered or (not known and bool(run.store.snapshot()))
    template = last_settings(other).template_digest if theirs is models[0] else ""
    differences = ["another chat template"] * (
        template not in ("", run.model.tokenizer.template_digest)
    )
    names = {}
    for identity in offered:
        if known and all(map(identity.difference, known)):
            differences.append(identity.difference(known[-1]))
        names[identity.name] = recognise(identity, known)
    if differences and not may_mix:
        raise InputError(
            f"{other.output} has replies that were made with {differences[0]}.\n  {_TO_MIX}"
        )
    return Match(theirs, len(models) == 1, known, names, could_not_compare)


def check_tokenizer(some: Iterable[PackedAttempt], tokenizer: ChatTokenizer, other: Store) -> None:
    """A reply is stored both as ids and as text, and only its own tokenizer joins the two."""
    agrees = [
        text[:_TEXT_CHARS] in tokenizer.decode(to_ids(each.output_ids))
        for each in some
        if (text := each.reasoning.strip() or each.content.strip())
    ]
    if 2 * sum(agrees) < len(agrees):
        raise InputError(
            f"{other.output} was made with another tokenizer: {tokenizer.source} does not turn "
            "its ids into its text.\n  Check `model.tokenizer` in both recipes."
        )


def _models_of(store: Store) -> list[ModelSettings]:
    """The one that it last generated with comes first."""
    recipe, made = store.read_note("recipe", Recipe), last_settings(store).datasets.values()
    labels = [(each["model.id"], each["model.version"]) for each in made]
    if recipe:
        last = stored_model(recipe, store)
        labels.sort(key=lambda label: label != (last.id, last.version))
        labels.append((last.id, last.version))
    else:  # it has only imported
        with suppress(InputError):
            facts = Release.open(store.output).manifest.provenance.model
            labels.append((facts.id, facts.version))
    if not labels:
        raise InputError(
            f"{store.output} does not say which model made its replies.\n"
            "  Run its recipe once more, which records that, and then merge."
        )
    models = [ModelSettings(id=name, version=version) for name, version in dict.fromkeys(labels)]
    return models + other_models(store, models)


def _difference(run: Run, theirs: ModelSettings, other: Store) -> str:
    """Why it is another model, with what can be done, or ""."""
    ours, folder = run.stored_model, Path(run.recipe.model.id)
    are_folders = folder.is_absolute() and Path(theirs.id).is_absolute()
    if not are_folders and theirs.id != ours.id:
        return "If they are the same weights, give this output's recipe that `model.id`."
    if theirs.version != ours.version:
        return "If they are the same weights, give this output's recipe that `model.version`."
    if not are_folders:
        return ""
    files = stored_fingerprint(theirs, other)
    if files and files != fingerprint_of(str(folder)):
        may_mix = "weights" in run.recipe.server.ignore_probes
        return "" if may_mix else f"The two folders hold different files. {_TO_MIX}"
    if theirs.id == ours.id:
        return ""
    if not files:
        return "It does not say what its folder held. Run its recipe once more, which records that."
    if Path(theirs.id).name == folder.name or any(any(folder.glob(each)) for each in _WEIGHTS):
        return ""
    return "The folders hold no weights to compare. If it is one model, give them the same name."


def _label(model: ModelSettings) -> str:
    return f"{model.id} (version {model.version})" if model.version else model.id
