"""Stores and releases written by the real code, with made-up replies in place of a server."""

import random
import time

import numpy as np

from tests.rig.project import Project

WORDS = ["what", "is", "the", "how", "do", "write", "function", "explain", "why", "sum", "about"]


def some_reply(conversation, turn):
    """A thought and an answer, the same for the same call."""
    chance = random.Random(f"{conversation.digest}{turn}")
    thought, answer = (" ".join(chance.choices(WORDS, k=chance.randint(5, 30))) for _ in range(2))
    return f"{thought}</think>{answer}"


def fill_store(project, say=some_reply, *, verify_steps=0, tokenizer=None):
    """Answers every missing call with `say(conversation, turn)`: the model's raw text, or
    (text, "length") for a cut reply, or None to leave the call missing."""
    from draftset.records import Attempt, Reply
    from draftset.store.attempts import IndexedAttempt, pack

    tokenizer = tokenizer or project.model.tokenizer
    for name, ledger in project.ledgers().items():
        store = ledger.store
        for walk in (walk for walks in ledger.walks() for walk in walks):
            last = store.attempt(walk.parent) if isinstance(walk.parent, IndexedAttempt) else None
            while (
                walk.missing_key and (said := say(walk.conversation, walk.turns.turn)) is not None
            ):
                text, finish = (said, "stop") if isinstance(said, str) else said
                call = walk.call(last if walk.parent else None, tokenizer.family)
                prompt = tokenizer.prompt_ids(call)
                stop = tokenizer.stop_ids[:1] if finish == "stop" else []
                output = np.array([*tokenizer.encode(text), *stop], np.int32)
                view = tokenizer.view(call, prompt, output)
                reply = Reply(finish, prompt, output, view, verify_steps=verify_steps)
                before = [*last.reply.prompt_ids, *last.reply.output_ids] if walk.parent else None
                extends = prompt[: len(before or ())].tolist() == before
                names = name, walk.conversation.sample_id, walk.sample, walk.turns.turn
                more = {"extends": extends, "variant": walk.variant.name}
                last = Attempt(walk.missing_key, *names, call, reply, time.time(), **more)
                store.journal.append(packed := pack(last, ledger.rules))
                walk.answer(packed)
                if store.journal.is_full:
                    store.journal.seal()
    store.journal.seal()


def make_release(folder, datasets=None, say=some_reply, *, verify_steps=0, **recipe):
    """`datasets` maps names to what `Project.prompts` takes; `recipe` goes to `Project.set`."""
    project = Project(folder)
    for name, rows in (datasets or {"chat": 30, "maths": 20}).items():
        project.prompts(name, rows)
    project.set(**recipe)
    fill_store(project, say, verify_steps=verify_steps)
    return project.publish()
