"""What a release gives an evaluation: its validation prompts, and its mix."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from draftset.errors import InputError
from draftset.evaluation.prompts import Prompts, Released, sample
from draftset.evaluation.slices import Slice, slices_of
from draftset.families.tokenizer import ChatTokenizer
from draftset.model import Model
from draftset.prompts.language import language_of
from draftset.recipe.languages import UNKNOWN
from draftset.recipe.recipe import Recipe
from draftset.recipe.sampling import Sampling
from draftset.recorded.frame import Frame
from draftset.records import Call, TokenIds
from draftset.release.reader import Release

_COLUMNS = ["id", "dataset", "input_ids", "loss_mask"]
_CALLS_FOR_SHARES = 4000


class _Call(NamedTuple):
    prompt_ids: TokenIds
    supervised: int
    thinking: bool
    slices: list[Slice]


def validation_prompts(
    release: Release, recipe: Recipe, model: Model, limit: int
) -> dict[str, Prompts]:
    _require_its_tokenizer(release, model)
    held: dict[str, set[str]] = {name: set() for name in release.manifest.datasets}
    for batch in release.batches("validation", ["id", "dataset"]):
        for row in batch.to_pylist():
            held[row["dataset"]].add(_conversation(row["id"]))
    if not any(held.values()):
        raise InputError(
            f"Release {release.manifest.release} has no validation rows.\n"
            "  Raise `output.validation` and run the recipe again, or pass --dataset."
        )

    @cache
    def sampling(name: str, thinking: bool) -> Sampling:
        settings = recipe.sampling_of(name) if name in recipe.datasets else recipe.sampling
        switched = {"thinking": thinking} if model.family.thinking_switch else {}
        return Sampling.resolve(settings.model_copy(update=switched), model.family)

    taken = {name: sample(each, limit, recipe.seed) for name, each in held.items()}
    prompts = {name: Prompts(len(taken[name]), len(each), []) for name, each in held.items()}
    frame = Frame(model.tokenizer)
    for batch in release.batches("validation", _COLUMNS):
        for row, names in enumerate(batch.select(["id", "dataset"]).to_pylist()):
            name, conversation = names["dataset"], _conversation(names["id"])
            if conversation in taken[name]:
                prompts[name].jobs += [
                    Released(conversation, e.prompt_ids, sampling(name, e.thinking), e.slices)
                    for e in _calls(batch, row, frame, model.tokenizer)
                ]
    return prompts


def shares_of(release: Release, model: Model) -> dict[Slice, float]:
    """Of its supervised tokens. A dataset's is exact. The others are from its first rows, which
    are a fair sample because a release is shuffled."""
    frame, tokens = Frame(model.tokenizer), defaultdict[Slice, float](float)
    calls = (
        call
        for batch in release.batches(None, _COLUMNS)
        for row in range(len(batch))
        for call in _calls(batch, row, frame, model.tokenizer)
    )
    for call in islice(calls, _CALLS_FOR_SHARES):
        for each in call.slices[1:]:
            tokens[each] += call.supervised
    for name, account in release.manifest.datasets.items():
        tokens[Slice("datasets", name)] = account.replies.supervised_tokens
    totals = Counter[str]()
    for each, count in tokens.items():
        totals[each.dimension] += int(count)
    return {each: count / max(1, totals[each.dimension]) for each, count in tokens.items()}


def _require_its_tokenizer(release: Release, model: Model) -> None:
    made_with, size = release.manifest.provenance.model, model.tokenizer.config.get("vocab_size")
    if made_with.family != model.family.name or (size and made_with.vocab_size not in (None, size)):
        raise InputError(
            f"Release {release.manifest.release} holds the tokens of {made_with.id}, and the "
            f"recipe's model is {model.settings.id}.\n  Run the recipe first, or pass --dataset."
        )


def _conversation(row_id: str) -> str:
    """A row's id also has its sample and its turn."""
    return row_id.rsplit("-", 2)[0]


def _calls(
    batch: pa.RecordBatch, row: int, frame: Frame, tokenizer: ChatTokenizer
) -> Iterator[_Call]:
    """Each run of supervised tokens is a reply, and all that stands before it was its prompt."""
    ids = np.array(batch["input_ids"][row].values, np.int32)
    mask = np.array(batch["loss_mask"][row].values, np.int8)
    spans = np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2)
    prompt, read = "", 0
    for start, end in spans.tolist():
        prompt, read = prompt + tokenizer.decode(ids[read:start]), start
        thinking = frame.has_thinking(prompt)
        view = tokenizer.view(Call([], [], {}, {}, thinking, 1), ids[:start], ids[start:end])
        # The draft writes the answer, which need not be in the language of the question.
        if (language := language_of(view.content)) == UNKNOWN:
            language = language_of(frame.first_question(prompt))
        slices = slices_of(batch["dataset"][row].as_py(), thinking, start, language)
        yield _Call(ids[:start], end - start, thinking, slices)
