"""Prompts from any source that a recipe could name, such as a benchmark."""

import heapq
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from draftset.errors import InputError
from draftset.evaluation.prompts import Prompts, Released, Talk, rank
from draftset.ledger.turns import turns_of
from draftset.ledger.variants import LOTS, lot_of
from draftset.model import Model
from draftset.prompts.aliases import column_name
from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.criteria import Criteria
from draftset.prompts.language import language_of_questions
from draftset.prompts.prepare import naming, scratch_folder
from draftset.prompts.reading import Reading, RowCounts, read_located
from draftset.prompts.screening import Screen
from draftset.prompts.sessions import counted_and_folded
from draftset.prompts.skips import printable
from draftset.prompts.sources import locate
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.paths import anchor_paths
from draftset.recipe.recipe import Recipe
from draftset.recipe.source_names import named
from draftset.records import Conversation
from draftset.storage import Folder

_CATEGORY_CHARS = 60


class Given(NamedTuple):
    """A source, and the recipe's dataset that has it too, if one does."""

    settings: DatasetSettings
    dataset: str = ""


def sources_named(sources: list[str], recipe: Recipe, base: Path) -> dict[str, Given]:
    """One that the recipe lists is read as it says. `decontaminate` goes first, as it names the
    split that was not trained on."""
    if not all(sources):
        raise InputError("--dataset is empty. Give a file, folder, glob, URL or Hub id.")
    anchor_paths({"datasets": (anchored := named(sources))}, base)
    known = [
        *(Given(DatasetSettings.model_validate(e.model_dump())) for e in recipe.decontaminate),
        *(Given(_as_prompts(each), name) for name, each in recipe.datasets.items()),
    ]
    return {
        printable(name): next((each for each in known if each.settings.source == source), None)
        or Given(DatasetSettings.model_validate(source))
        for name, source in anchored.items()
    }


def _as_prompts(settings: DatasetSettings) -> DatasetSettings:
    anew = {"replies": "regenerated", "history": "recorded"}
    return settings.model_copy(update=anew) if settings.is_recorded else settings


def source_prompts(
    name: str, given: Given, recipe: Recipe, model: Model, output: Folder, limit: int
) -> Prompts:
    settings = given.settings
    counts = RowCounts(settings.source)
    with naming(name):
        usable = _usable(settings, model, output, counts)
        taken = heapq.nsmallest(limit, usable, key=lambda each: rank(each[0].digest, recipe.seed))
        counts.check()
        if not taken:
            examples = "".join(f"\n  {line}" for line in counts.examples)
            raise InputError(f"none of the {counts.read:,} rows can be used.{examples}")
    samplings = model.variants.get(given.dataset) or {
        "": model.samplings.get(given.dataset) or model.sampling(recipe.sampling)
    }
    jobs: list[Released | Talk] = []
    for each, category in taken:
        variant, language = _variant_of(each, settings), _language(each)
        jobs += [
            Talk(
                each.digest,
                turns,
                each.tools,
                samplings[variant],
                name,
                variant,
                category,
                language,
            )
            for turns in turns_of(each, settings)
        ]
    return Prompts(len(taken), counts.read - counts.skipped.total(), jobs, dict(counts.skipped))


def _variant_of(conversation: Conversation, settings: DatasetSettings) -> str:
    if not (variants := sorted((e for e in settings.variants if e.share), key=lambda e: e.label)):
        return ""
    ends = list(accumulate(each.share for each in variants))
    return variants[bisect(ends, lot_of(conversation) / LOTS * ends[-1])].label


def _usable(
    settings: DatasetSettings, model: Model, output: Folder, counts: RowCounts
) -> Iterator[tuple[Conversation, str]]:
    """Each once, with its category."""
    categories: dict[str, str] = {}
    seen: set[str] = set()

    def noted(reading: Reading) -> Reading:  # the screen empties the row
        if isinstance(reading.outcome, Conversation) and (category := _category(reading.row)):
            categories.setdefault(reading.outcome.digest, category)
        return reading

    no_evaluations = EvaluationPrompts([], output.options)
    screen = Screen(model.control_tokens, no_evaluations, Criteria(settings, model.settings))
    readings = screen(map(noted, read_located(locate(settings, output.options), settings)))
    with scratch_folder() as scratch, (scratch / "calls").open("w+b") as calls:
        for _, outcome, _ in counted_and_folded(readings, counts, calls):
            if isinstance(outcome, Conversation) and outcome.digest not in seen:
                seen.add(outcome.digest)
                yield outcome, categories.pop(outcome.digest, "")
    if repeats := counts.read - counts.skipped.total() - len(seen):
        counts.skipped["duplicate"] += repeats


def _category(row: dict[str, Any]) -> str:
    value = next((cell for name, cell in row.items() if column_name(name) == "category"), None)
    return printable(str(value).strip()[:_CATEGORY_CHARS]) if isinstance(value, str | int) else ""


def _language(conversation: Conversation) -> str:
    return language_of_questions(m["content"] for m in conversation.messages if m["role"] == "user")
