"""Refusing a recorded source most of whose rows are not what it was taken for."""

from collections import Counter

from draftset.errors import InputError
from draftset.prompts.skips import SOUND, UNSELECTED

_PATIENCE = 1000  # rows, before a source with no usable one is given up
# Real traffic has these too, so they refuse a source only where it has nothing else.
_USUAL = ("not_a_chat", "image", "no_reply")
_OTHER_MODEL = (
    "They may be another model's. Name the model that made them in `model.id`, and a copy with "
    "its server's chat template in `model.tokenizer`. To have this model answer their prompts, "
    "remove `replies: recorded`."
)
_GENERATE = "To generate replies to its prompts, remove `replies: recorded`."
_ADVICE = {
    "other_model": _OTHER_MODEL,
    "not_a_chat": f"A server's warm-up is no chat, so a new log may only need time. {_OTHER_MODEL}",
    "no_reply": _GENERATE,
    "several_replies": f"Keep one answer to each input. {_GENERATE}",
}


class Doubts:
    def __init__(self, source: str) -> None:
        self.usable = 0
        self._source = source
        self._bad: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def count(self, place: str, reason: str, detail: str) -> None:
        self.usable += not reason or reason in UNSELECTED
        if reason and reason not in SOUND:
            self._bad[reason] += 1
            self._first.setdefault(reason, f"{place}: {reason}: {detail}")

    def check_early(self) -> None:
        if not self.usable and self._bad.total() - sum(self._bad[e] for e in _USUAL) >= _PATIENCE:
            self.check()

    def check(self) -> None:
        bad = self._bad
        if self.usable:
            bad = Counter({reason: n for reason, n in bad.items() if reason not in _USUAL})
        if bad.total() <= self.usable:
            return
        total = bad.total() + self.usable
        lines = [f"Cannot use {self._source}: {bad.total():,} of {total:,} rows give no reply."]
        lines += [f"{self._first[reason]} ({n:,} like it)" for reason, n in bad.most_common(3)]
        lines.append(_ADVICE.get(bad.most_common(1)[0][0], "Mend these rows, or remove them."))
        raise InputError("\n  ".join(lines))
