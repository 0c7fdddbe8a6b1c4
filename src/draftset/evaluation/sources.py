"""Prompts from any source that a recipe could name, such as a benchmark."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from draftset.errors import InputError
from draftset.evaluation.prompts import Prompts, Released, Talk, rank
from draftset.ledger.turns import turns_of
from draftset.model import Model
from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.criteria import Criteria
from draftset.prompts.language import language_of
from draftset.prompts.prepare import naming
from draftset.prompts.reading import Reading, RowCounts, read_located
from draftset.prompts.screening import Screen
from draftset.prompts.skips import Skip, printable
from draftset.prompts.sources import locate
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.paths import anchor_paths
from draftset.recipe.recipe import Recipe
from draftset.recipe.source_names import named
from draftset.records import Conversation
from draftset.storage import Folder

_CATEGORY_CHARS = 60


def sources_named(sources: list[str], recipe: Recipe, base: Path) -> dict[str, DatasetSettings]:
    """One that the recipe lists under `decontaminate` is read as it says there."""
    if not all(sources):
        raise InputError("--dataset is empty. Give a file, folder, glob, URL or Hub id.")
    anchor_paths({"datasets": (anchored := named(sources))}, base)
    known = {each.source: each.model_dump() for each in reversed(recipe.decontaminate)}
    return {
        printable(name): DatasetSettings.model_validate(known.get(source, source))
        for name, source in anchored.items()
    }


def source_prompts(
    name: str, settings: DatasetSettings, recipe: Recipe, model: Model, output: Folder, limit: int
) -> Prompts:
    counts = RowCounts(settings.source)
    with naming(name):
        usable = _usable(settings, model, output, counts)
        taken = heapq.nsmallest(limit, usable, key=lambda each: rank(each[0].digest, recipe.seed))
        counts.check()
        if not taken:
            examples = "".join(f"\n  {line}" for line in counts.examples)
            raise InputError(f"none of the {counts.read:,} rows can be used.{examples}")
    sampling = model.sampling(recipe.sampling)
    jobs: list[Released | Talk] = [
        Talk(each.digest, turns, each.tools, sampling, name, category, _language(each))
        for each, category in taken
        for turns in turns_of(each, settings)
    ]
    return Prompts(len(taken), counts.read - counts.skipped.total(), jobs, dict(counts.skipped))


def _usable(
    settings: DatasetSettings, model: Model, output: Folder, counts: RowCounts
) -> Iterator[tuple[Conversation, str]]:
    """Each with its category."""
    categories: dict[str, str] = {}
    seen: set[str] = set()

    def noted(reading: Reading) -> Reading:  # the screen empties the row
        if isinstance(reading.outcome, Conversation) and reading.outcome.digest not in seen:
            categories.setdefault(reading.outcome.digest, _category(reading.row))
        return reading

    no_evaluations = EvaluationPrompts([], output.options)
    screen = Screen(model.control_tokens, no_evaluations, Criteria(settings, model.settings))
    readings = read_located(locate(settings, output.options), settings)
    for reading in screen(map(noted, readings)):
        counts.count(reading.place, outcome := reading.outcome)
        if isinstance(outcome, Skip):
            continue
        if outcome.digest in seen:
            counts.leave_out(reading.place, Skip("folded", "an earlier row is the same"))
        else:
            seen.add(outcome.digest)
            yield outcome, categories.pop(outcome.digest)


def _category(row: dict[str, Any]) -> str:
    value = row.get("category")
    return printable(str(value).strip()[:_CATEGORY_CHARS]) if isinstance(value, str | int) else ""


def _language(conversation: Conversation) -> str:
    return language_of(next(m["content"] for m in conversation.messages if m["role"] == "user"))
