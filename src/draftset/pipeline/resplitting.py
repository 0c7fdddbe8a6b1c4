"""Saving replies that a server parsed wrongly, by splitting their tokens again."""

import time
from typing import cast

from msgspec.structs import replace

from draftset.job import Job
from draftset.prompts.selection import Selection
from draftset.records import Attempt
from draftset.store.attempts import IndexedAttempt, pack


def resplit(job: Job, attempt: Attempt) -> Attempt | None:
    """The attempt with our own reading of its tokens, if the gates would keep that."""
    reply = attempt.reply
    if job.family.chat_only or not len(reply.output_ids):
        return None
    reply = replace(
        reply, view=job.tokenizer.view(attempt.call, reply.prompt_ids, reply.output_ids)
    )
    if reply.view == attempt.reply.view or job.rules.verdict(attempt.call, reply):
        return None
    return replace(attempt, reply=reply, created=time.time())


def resplit_rejects(job: Job, selection: Selection) -> int:
    """Returns how many were saved."""
    steps = (step for walks in job.ledger(selection).walks() for w in walks for step in w.steps)
    rejects = (cast(IndexedAttempt, step.attempt) for step in steps if step.attempt.verdict)
    saved, journal = 0, job.store.journal
    for attempt in job.store.attempts((each.segment, each.group, each.row) for each in rejects):
        if mended := resplit(job, attempt):
            journal.append(pack(mended, job.rules))
            saved += 1
            if journal.is_full:
                journal.seal()
    journal.seal()
    return saved
