"""Finding a call's attempts, and saying which of them counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from draftset.ledger.variants import Variant
from draftset.store.attempts import AttemptHead
from draftset.store.beginnings import Beginning
from draftset.store.disowned import Disowned
from draftset.store.index import Index

# These are the prompt's fault, not the model's, so they count as skipped and no gate sees them.
UNFIT = ("too_long", "template_error")


def reason_to_reject(attempt: AttemptHead, keeps_cut: bool) -> str:
    """Its verdict, or that it was cut in a dataset that has a `truncated` gate."""
    is_dropped = attempt.finish_reason == "length" and not keeps_cut
    return attempt.verdict or ("truncated" if is_dropped else "")


def is_disowned(attempt: AttemptHead, reason: str, disowned: Disowned) -> bool:
    return disowned.holds(attempt, attempt.created, is_reject=reason not in ("", *UNFIT))


def is_open(key: str, begun: Beginning, index: Index, disowned: Disowned) -> bool:
    """A killed run leaves the beginnings of replies that it went on to finish."""
    later = (each for each in index.attempts(key) if each.created >= begun.updated)
    is_finished = any(each.finish_reason != "error" for each in later)
    return not (is_finished or disowned.holds(begun.origin, begun.updated, is_reject=False))


@dataclass(frozen=True)
class Lookup:
    index: Index
    variant: Variant
    keeps_cut: bool
    disowned: Disowned
    beginnings: Mapping[str, Beginning]

    def attempts(
        self, conversation: str, sample: int, turn: int, parent: AttemptHead | None
    ) -> tuple[str, Sequence[AttemptHead]]:
        """The call's key, and its attempts that count, oldest first."""
        call = conversation, sample, turn, parent.digest if parent else ""
        key, stand_ins = self.variant.keys.key(*call), self.variant.stand_ins
        attempts: Sequence[AttemptHead] = self.index.attempts(key)
        if self.disowned.periods:
            attempts = [a for a in attempts if not is_disowned(a, self.reason(a), self.disowned)]
        if stand_ins and sample == 0:
            imported = self.index.attempts(stand_ins.key(*call))
            attempts = [*(each for each in imported if not self.reason(each)), *attempts]
        return key, attempts

    def beginning(self, key: str) -> Beginning | None:
        begun = self.beginnings.get(key)
        return begun if begun and is_open(key, begun, self.index, self.disowned) else None

    def reason(self, attempt: AttemptHead) -> str:
        return reason_to_reject(attempt, self.keeps_cut)

    def current(self, attempts: Sequence[AttemptHead]) -> AttemptHead:
        """The newest kept attempt, or else the newest."""
        for attempt in reversed(attempts):
            if not self.reason(attempt):
                return attempt
        return attempts[-1]
