"""Rescuing a raw_responses.jsonl of the old script: its text becomes stored attempts.

{"sample_id": 7, "messages": [...], "reasoning": "", "content": "THOUGHT</think>ANSWER",
 "finish_reason": "stop", "usage": {...}}
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace
from pydantic import BaseModel

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.ledger.ledger import Ledger
from draftset.ledger.turns import turns_of
from draftset.pipeline.plan_text import describe_skips
from draftset.prompts.reading import read
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.recipe import Recipe
from draftset.records import Attempt, Call, Conversation, Reply, View
from draftset.store.attempts import pack
from draftset.store.store import Store
from draftset.wording import counted

logger = logging.getLogger(__name__)

Row: TypeAlias = dict[str, Any]

# Encoding a reply again gives nearly as many tokens as were sampled, but not quite.
_COUNT_TOLERANCE = 0.01


class Imports(BaseModel):
    """The files imported into an output so far, by dataset name."""

    files: dict[str, str] = {}


def import_recipe(recipe: Recipe, store: Store, new: dict[str, str]) -> Recipe:
    """The recipe with one dataset per import, so that ten files add up to one release."""
    files, names = {}, {path: name for name, path in new.items()}
    earlier = store.read_note("imports", Imports, "then import the earlier files again, at no cost")
    for each, path in (earlier or Imports()).files.items():
        if path in names:
            files[names[path]] = path
        elif each in new:
            logger.warning("%s was %s until now. To keep both files, give --name.", each, path)
        elif Path(path).exists():
            files[each] = path
        else:
            logger.warning("%s is left out, because %s is gone.", each, path)
    datasets = {}
    for each, path in (files | new).items():
        own = recipe.datasets.get(each)
        kept = {key: getattr(own, key) for key in ("sampling", "gates", "license") if own}
        settings = {"source": path, "history": "recorded", "max_turns": 1} | kept
        datasets[each] = DatasetSettings.model_validate(settings)
    return recipe.model_copy(update={"datasets": datasets})


def import_replies(ledger: Ledger, recipe: Recipe, tokenizer: ChatTokenizer) -> None:
    """Importing a file again stores nothing twice."""
    tokenizer.require_template("importing", "Point `model.tokenizer` at a copy that has one.")
    family, store = tokenizer.family, ledger.store
    if family.chat_only or family.answer_frame:
        raise InputError(f"Replies of the {family.name} family cannot be rebuilt from text.")
    if not any("content" in row for row, _ in _rows(ledger)):
        raise InputError(
            f"No row of {ledger.settings.source} has `content`, so it holds no replies.\n"
            "  To generate replies to its prompts, use `draftset run --dataset`."
        )
    journal, index = store.journal, store.index(ledger.rules)
    counts: Counter[str] = Counter()
    for row, attempt in _attempts(ledger, tokenizer):
        packed = pack(attempt, ledger.rules)
        counts["read"] += 1
        counts["restored"] += bool(attempt.reply.view.reasoning) and not _reasoning_of(row)
        if all(known.digest != packed.digest for known in index.attempts(attempt.key)):
            counts["new"] += 1
            journal.append(packed)
        if journal.is_full:
            journal.seal()
    journal.seal()
    files = {each: dataset.source for each, dataset in recipe.datasets.items()}
    store.write_note("imports", Imports(files=files))
    done = (
        f"{ledger.name}: {counted(counts['read'], 'reply')}, {counts['new']:,} of them new; "
        f"reasoning restored in {counts['restored']:,}."
    )
    logger.info("%s", "\n".join([done, *describe_skips(ledger)]))


def _rows(ledger: Ledger) -> Iterator[tuple[Row, Conversation]]:
    """Preparing the dataset reports and counts the rows that cannot be read."""
    entries = read(ledger.settings, ledger.store.output.options)
    return ((row, outcome) for _, row, outcome in entries if isinstance(outcome, Conversation))


def _attempts(ledger: Ledger, tokenizer: ChatTokenizer) -> Iterator[tuple[Row, Attempt]]:
    name, settings, sampling, family = (
        ledger.name,
        ledger.settings,
        ledger.sampling,
        tokenizer.family,
    )
    lacked_parser = any(_is_unparsed(family, row) for row, _ in _rows(ledger))
    for row, conversation in _rows(ledger):
        (turns,) = turns_of(conversation, settings)
        call = _as_sent(sampling.call(turns.messages(None, family), conversation.tools), row)
        reply = _reply(tokenizer, call, row, lacked_parser)
        if reply.finish_reason == "length":  # so that a run with a higher limit asks again
            call = replace(call, max_tokens=len(reply.output_ids))
        key = ledger.keys.key(conversation.digest, 0, turns.turn, "")
        yield (
            row,
            Attempt(key, name, conversation.sample_id, 0, turns.turn, call, reply, time.time()),
        )


def _as_sent(call: Call, row: Row) -> Call:
    """Reading lifts functions out of a system prompt into tools, but the model saw the text."""
    sent = row.get("messages")
    if row.get("tools") or not (isinstance(sent, list) and sent and all(map(_is_plain, sent))):
        return call
    return replace(call, messages=sent, tools=[]) if sent[-1]["role"] == "user" else call


def _is_plain(message: Any) -> bool:
    match message:
        case {"role": "system" | "user" | "assistant", "content": str(), **others}:
            return not others
    return False


def _reasoning_of(row: Row) -> str:
    reasoning = str(row.get("reasoning") or row.get("reasoning_content") or "")
    return reasoning if reasoning.strip() else ""


def _is_unparsed(family: Family, row: Row) -> bool:
    content = str(row.get("content") or "")
    return not _reasoning_of(row) and any(marker in content for marker in family.think_markers)


def _reply(tokenizer: ChatTokenizer, call: Call, row: Row, lacked_parser: bool) -> Reply:
    family, finish, content = tokenizer.family, row.get("finish_reason"), row.get("content") or ""
    if finish not in ("stop", "length") or not isinstance(content, str):
        # `tool_calls` too: the old script did not save the calls.
        return Reply.failed("error", f"the row has finish_reason {finish!r}, or no text")
    has_thought = bool(_reasoning_of(row)) or _is_unparsed(family, row)
    if has_thought and not call.thinking:
        return Reply.failed("error", "the row holds reasoning, and thinking is off")
    try:
        prompt_ids = tokenizer.prompt_ids(call)
    except TemplateError as error:
        return Reply.failed("template_error", str(error))
    is_open = tokenizer.opens_thought(prompt_ids)
    output_ids = tokenizer.encode(_sampled_text(family, row, is_open) if has_thought else content)
    if np.isin(output_ids, tokenizer.stop_ids).any():
        return Reply.failed("error", "the row's text holds a stop token")
    # With no marker at all, this is a thought cut short or an answer whose thought was lost.
    # Unless it is surely the first, it stays content, and fails the empty_reasoning gate.
    is_cut_thought = finish == "length" and lacked_parser and _is_whole(row, len(output_ids))
    if finish == "stop":
        output_ids = np.append(output_ids, np.int32(tokenizer.stop_ids[0]))
    is_readable = has_thought or is_cut_thought or not call.thinking
    view = tokenizer.view(call, prompt_ids, output_ids) if is_readable else View(content=content)
    return Reply(finish, prompt_ids, output_ids, view, exact=False)


def _sampled_text(family: Family, row: Row, is_open: bool) -> str:
    """The opening marker belongs to the prompt or to the reply, and never to both."""
    text, reasoning = row.get("content") or "", _reasoning_of(row)
    if reasoning:
        # Servers differ on whether the newlines around the markers stay in the fields.
        before, after = family.before_thought, family.after_thought
        reasoning = reasoning.lstrip("\n") if before.endswith("\n") else reasoning
        if text or row["finish_reason"] == "stop":
            reasoning = reasoning.rstrip("\n") if after.startswith("\n") else reasoning
            text = after + (text.lstrip("\n") if after.endswith("\n") else text)
        text = reasoning + text
    if not text.lstrip().startswith(family.think_open):
        return text if is_open else family.before_thought + text
    if is_open:
        return text.lstrip().removeprefix(family.before_thought).removeprefix(family.think_open)
    return text


def _is_whole(row: Row, tokens: int) -> bool:
    """Whether the text accounts for all the tokens that the server said it sampled."""
    match row.get("usage"):
        case {"completion_tokens": int(sampled)}:
            return abs(sampled - tokens) <= sampled * _COUNT_TOLERANCE
    return False
