"""Rescuing a raw_responses.jsonl of the old script: its text becomes stored attempts.

{"sample_id": 7, "messages": [...], "reasoning": "", "content": "THOUGHT</think>ANSWER",
 "finish_reason": "stop", "usage": {...}}
"""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from draftset.errors import InputError
from draftset.families.tokenizer import TemplateError
from draftset.job import Job
from draftset.ledger.turns import turns_of
from draftset.prompts.reading import read
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.recipe import Recipe
from draftset.records import Attempt, Call, Conversation, Reply, View
from draftset.store.keys import Keys
from draftset.store.record import to_record
from draftset.store.store import Store


class Imports(BaseModel):
    """The files imported into an output so far, by dataset name."""

    files: dict[str, str] = {}


def import_recipe(recipe: Recipe, store: Store, name: str, file: Path) -> Recipe:
    """The recipe with one dataset per import, so that ten files add up to one release."""
    earlier = (store.read_note("imports", Imports) or Imports()).files
    files = {n: path for n, path in earlier.items() if path != str(file) and Path(path).exists()}
    datasets = {}
    for each, path in (files | {name: str(file)}).items():
        own = recipe.datasets.get(each)
        overrides = {"sampling": own.sampling, "gates": own.gates} if own else {}
        settings = {"source": path, "history": "recorded", "max_turns": 1} | overrides
        datasets[each] = DatasetSettings.model_validate(settings)
    return recipe.model_copy(update={"datasets": datasets})


def import_replies(job: Job, name: str) -> str:
    """Importing a file again stores nothing twice. Returns a line on what was done."""
    if job.family.chat_only:
        raise InputError(f"Replies of the {job.family.name} family cannot be rebuilt from text.")
    settings, sampling = job.recipe.datasets[name], job.samplings[name]
    keys, index = Keys.imported(job.recipe.model, sampling), job.store.index(job.rules)
    counts: Counter[str] = Counter()
    for place, row, conversation in read(settings, job.output.options):
        if not isinstance(conversation, Conversation):
            continue  # preparing the dataset reports and counts it
        if "content" not in row:
            raise InputError(f"{place} has no `content`, so this is not a raw_responses.jsonl.")
        turns = turns_of(conversation, settings)
        call = sampling.call(turns.messages(None, job.family), conversation.tools)
        key = keys.key(conversation.digest, 0, turns.turn, "")
        reply = _reply(job, call, row)
        attempt = Attempt(
            key, name, conversation.sample_id, 0, turns.turn, call, reply, time.time()
        )
        record = to_record(attempt, job.rules)
        counts["replies"] += 1
        counts["restored"] += bool(reply.view.reasoning) and not _reasoning_of(row)
        if all(known.digest != record.digest for known in index.attempts(key)):
            job.store.journal.append(record)
        if job.store.journal.is_full:
            job.store.journal.seal()
    job.store.journal.seal()
    files = {each: dataset.source for each, dataset in job.recipe.datasets.items()}
    job.store.write_note("imports", Imports(files=files))
    return f"{name}: imported {counts['replies']:,} replies, and restored the reasoning of {counts['restored']:,}."


def _reasoning_of(row: dict[str, Any]) -> str:
    return str(row.get("reasoning") or row.get("reasoning_content") or "")


def _reply(job: Job, call: Call, row: dict[str, Any]) -> Reply:
    finish, content = row.get("finish_reason"), row["content"] or ""
    if finish not in ("stop", "length") or not isinstance(content, str):
        # `tool_calls` too: the old script did not save the calls.
        return Reply.failed("error", f"the imported reply has finish_reason {finish!r} or no text")
    tokenizer, family = job.tokenizer, job.family
    try:
        prompt = tokenizer.render(call)
    except TemplateError as error:
        return Reply.failed("template_error", str(error))
    prompt_ids = tokenizer.encode(prompt)
    reasoning = _reasoning_of(row)
    is_unparsed = not reasoning and bool(family.think_close) and family.think_close in content
    text = content
    if reasoning:
        is_mid_thought = finish == "length" and not content
        text = reasoning + ("" if is_mid_thought else family.after_thought + content)
    if (reasoning or is_unparsed) and not tokenizer.opens_thought(prompt_ids):
        text = text if text.lstrip().startswith(family.think_open) else family.before_thought + text
    stop = tokenizer.stop_ids[:1] if finish == "stop" else []
    output_ids = np.concatenate([tokenizer.encode(text), np.array(stop, np.int32)])
    # With no marker at all, this is a thought cut short or an answer whose thought was lost, and
    # nothing tells which. Left as content, it fails the empty_reasoning gate.
    is_readable = reasoning or is_unparsed or not call.thinking
    view = tokenizer.view(call, prompt_ids, output_ids) if is_readable else View(content=content)
    return Reply(finish, prompt_ids, output_ids, view, exact=False)
