"""Rescuing a raw_responses.jsonl of the old script: its text becomes stored attempts.

{"sample_id": 7, "messages": [...], "reasoning": "", "content": "THOUGHT</think>ANSWER",
 "finish_reason": "stop", "usage": {...}}
"""

import logging
import time
from collections.abc import Iterator
from functools import cache

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer
from draftset.ledger.ledger import Ledger
from draftset.ledger.turns import turns_of
from draftset.pipeline.import_recipe import Imports
from draftset.pipeline.plan_text import describe_skips
from draftset.pipeline.run import Run
from draftset.prompts.reading import read
from draftset.recorded.taking import Intake
from draftset.recorded.text_replies import require_rebuildable
from draftset.recorded.text_rows import Row, TextRow
from draftset.records import Attempt, Conversation
from draftset.store.attempts import pack
from draftset.wording import counted

logger = logging.getLogger(__name__)


def import_replies(ledger: Ledger, run: Run) -> None:
    """Recorded replies, but filed by their prompt alone, so that they can stand in for generated
    ones. Importing a file again stores nothing twice."""
    tokenizer, store = run.model.tokenizer, ledger.store
    require_rebuildable(tokenizer)
    if not any("content" in row for row, _ in _rows(ledger)):
        raise InputError(
            f"No row of {ledger.settings.source} has `content`, so it holds no replies.\n"
            "  To generate replies to its prompts, use `draftset run --dataset`. For whole "
            "conversations or a log, give a recipe's dataset `replies: recorded`."
        )
    index, read, restored = store.index(ledger.rules), 0, 0
    with Intake(ledger, run.check) as intake:
        for row, attempt in _attempts(ledger, tokenizer):
            packed = pack(attempt, ledger.rules)
            read += 1
            restored += bool(attempt.reply.view.reasoning) and not row.replies[0][1].reasoning
            if all(known.digest != packed.digest for known in index.attempts(attempt.key)):
                intake.add(packed)
    files = {each: dataset.source for each, dataset in run.recipe.datasets.items()}
    store.write_note("imports", Imports(files=files))
    done = (
        f"{ledger.name}: {counted(read, 'reply')}, {intake.count:,} of them new; "
        f"reasoning restored in {restored:,}."
    )
    logger.info("%s", "\n".join([done, *describe_skips(ledger)]))


def _rows(ledger: Ledger) -> Iterator[tuple[Row, Conversation]]:
    """Preparing the dataset reports and counts the rows that cannot be read."""
    for _, row, outcome in read(ledger.settings, ledger.store.output.options):
        if isinstance(outcome, Conversation):
            yield row, outcome


def _attempts(ledger: Ledger, tokenizer: ChatTokenizer) -> Iterator[tuple[TextRow, Attempt]]:
    family, sampling = tokenizer.family, ledger.sampling

    def rows() -> Iterator[TextRow]:
        return (TextRow.of_one_call(*each, family) for each in _rows(ledger))

    @cache
    def lacked_parser() -> bool:
        return any(row.replies[0][1].is_unparsed(family) for row in rows())

    for row in rows():
        conversation, said = row.conversation, row.replies[0][1]
        (turns,) = turns_of(conversation, ledger.settings)
        # Only such a reply is read by what the others show, which takes a look through the file.
        may_be_thought = sampling.thinking and said.finish == "length" and not said.reasoning
        lacked = may_be_thought and lacked_parser()
        ((call, reply, _),) = row.answered(tokenizer, sampling, lacked_parser=lacked)
        key = ledger.keys.key(conversation.digest, 0, turns.turn, "")
        names = key, ledger.name, conversation.sample_id, 0, turns.turn
        yield row, Attempt(*names, call, reply, time.time())
