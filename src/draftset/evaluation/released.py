"""What a release gives an evaluation: its validation prompts, and its mix."""

from collections import Counter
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
from draftset.prompts.language import language_of, language_of_questions
from draftset.recipe.languages import UNKNOWN
from draftset.recipe.recipe import Recipe
from draftset.recipe.sampling import Sampling
from draftset.recorded.frame import Frame
from draftset.records import Call, TokenIds
from draftset.release.reader import Release

_COLUMNS = ["id", "dataset", "variant", "input_ids", "loss_mask"]
_CALLS_FOR_SHARES = 4000
_TOKENS_FOR_SHARES = 20_000_000
_TELLING_ANSWER = 100  # characters


class _Call(NamedTuple):
    prompt_ids: TokenIds
    supervised: int
    thinking: bool
    slices: list[Slice]


def validation_prompts(
    release: Release, recipe: Recipe, model: Model, limit: int
) -> dict[str, Prompts]:
    if not _has_its_tokenizer(release, model):
        raise InputError(
            f"Release {release.manifest.release} holds the tokens of "
            f"{release.manifest.provenance.model.id}, and the recipe's model is "
            f"{model.settings.id}.\n  Run the recipe first, or pass --dataset."
        )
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
    def sampling(name: str, variant: str, thinking: bool) -> Sampling:
        """A prompt's ids hold its thinking mode and instruction, whatever the recipe says."""
        if own := model.variants.get(name, {}).get(variant):
            return own
        settings = recipe.sampling_of(name) if name in recipe.datasets else recipe.sampling
        switched = {"thinking": thinking} if model.family.thinking_switch else {}
        return Sampling.resolve(settings.model_copy(update=switched), model.family)

    taken = {name: sample(each, limit, recipe.seed) for name, each in held.items()}
    prompts = {name: Prompts(len(taken[name]), len(each), []) for name, each in held.items()}
    frame = Frame(model.tokenizer)
    for batch in release.batches("validation", _COLUMNS):
        for row, names in enumerate(batch.select(["id", "dataset", "variant"]).to_pylist()):
            name, conversation = names["dataset"], _conversation(names["id"])
            if conversation in taken[name]:
                prompts[name].jobs += [
                    Released(
                        conversation,
                        e.prompt_ids,
                        sampling(name, names["variant"], e.thinking),
                        e.slices,
                    )
                    for e in _calls(batch, row, frame, model.tokenizer)
                ]
    return prompts


def shares_of(release: Release, model: Model) -> dict[Slice, float]:
    """Of its supervised tokens. A dataset's is exact. The others are from its first rows, which
    are a fair sample because a release is shuffled."""
    exact = {
        Slice("datasets", name): account.replies.supervised_tokens
        for name, account in release.manifest.datasets.items()
    }
    shares = {each: count / max(1, sum(exact.values())) for each, count in exact.items()}
    if not _has_its_tokenizer(release, model):
        return shares
    frame, tokens = Frame(model.tokenizer), Counter[Slice]()
    calls = (
        call
        for batch in release.batches(None, _COLUMNS)
        for row in range(len(batch))
        for call in _calls(batch, row, frame, model.tokenizer)
    )
    supervised = read = 0
    for call in islice(calls, _CALLS_FOR_SHARES):
        tokens.update(dict.fromkeys(call.slices, call.supervised))
        supervised += call.supervised
        if (read := read + len(call.prompt_ids) + call.supervised) > _TOKENS_FOR_SHARES:
            break
    return {each: count / supervised for each, count in tokens.items()} | shares


def under_other_name(shares: dict[Slice, float], dataset: str, name: str) -> dict[Slice, float]:
    """A dataset's share and its variants', for a source that is called after its file."""
    return {
        Slice(each.dimension, name + each.name.removeprefix(dataset)): share
        for each, share in shares.items()
        if each.dimension in ("datasets", "variants") and each.name.partition(": ")[0] == dataset
    }


def _has_its_tokenizer(release: Release, model: Model) -> bool:
    made_with, size = release.manifest.provenance.model, model.tokenizer.config.get("vocab_size")
    is_same_size = not size or made_with.vocab_size in (None, size)
    return made_with.family == model.family.name and is_same_size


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
    dataset, variant = batch["dataset"][row].as_py(), batch["variant"][row].as_py()
    prompt, read = "", 0
    for start, end in spans.tolist():
        prompt, read = prompt + tokenizer.decode(ids[read:start]), start
        thinking = frame.has_thinking(prompt)
        language = UNKNOWN
        if variant:  # its instruction may ask for another language than the question's
            call = Call([], [], {}, {}, thinking, 1)
            answer = tokenizer.view(call, ids[:start], ids[start:end]).content
            language = language_of(answer) if len(answer) >= _TELLING_ANSWER else UNKNOWN
        if language == UNKNOWN:
            language = language_of_questions(frame.questions(prompt))
        slices = slices_of(dataset, variant, "", thinking, start, language)
        yield _Call(ids[:start], end - start, thinking, slices)
