"""Saving replies that a server parsed wrongly, by splitting their tokens again."""

import logging
import math

from msgspec.structs import replace

from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.records import Attempt
from draftset.store.attempts import Judge, Marks, pack, unpack
from draftset.wording import counted

logger = logging.getLogger(__name__)


def split_again(attempt: Attempt, model: Model, rules: Judge) -> Attempt | None:
    """The attempt with our own reading of its tokens, if the gates would keep that."""
    reply = attempt.reply
    if model.family.chat_only or not len(reply.output_ids):
        return None
    reply = replace(
        reply, view=model.tokenizer.view(attempt.call, reply.prompt_ids, reply.output_ids)
    )
    if reply.view == attempt.reply.view or rules.verdict(attempt.call, reply):
        return None
    # Only just newer: the reply is as old as it was, and from the same time of its server.
    return replace(attempt, reply=reply, created=math.nextafter(attempt.created, math.inf))


def resplit(ledger: Ledger, model: Model) -> None:
    steps = (step for walks in ledger.walks() for w in walks for step in w.steps)
    rejects = Marks()
    for step in steps:
        if step.newest.verdict:
            rejects.add_attempt(step.newest)
    saved, journal = 0, ledger.store.journal
    for attempt in map(unpack, ledger.store.find(rejects)):
        if mended := split_again(attempt, model, ledger.rules):
            journal.append(pack(mended, ledger.rules))
            saved += 1
            if journal.is_full:
                journal.seal()
    journal.seal()
    if saved:
        logger.info("%s: saved %s from their tokens.", ledger.name, counted(saved, "reject"))
