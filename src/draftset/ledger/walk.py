"""Following calls that depend on each other through the store, one by one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from draftset.families.family import Family
from draftset.ledger.lookup import UNFIT, Lookup
from draftset.ledger.redo import Redo
from draftset.ledger.turns import RecordedTurn, RegeneratedTurns, Turns, with_instruction
from draftset.records import Attempt, Call, Conversation
from draftset.store.attempts import AttemptHead
from draftset.store.beginnings import Beginning


class Step(NamedTuple):
    """A release takes `attempt`. The gates judge `newest`, which differs if it was rejected and
    an older one was kept."""

    turn: int
    key: str
    attempt: AttemptHead
    reason: str
    attempts: Sequence[AttemptHead]  # all of this call, oldest first
    first_reason: str
    newest_reason: str

    @property
    def newest(self) -> AttemptHead:
        return self.attempts[-1]


class Walk:
    """One sample of a conversation or, with recorded history, one turn of it. It follows the newest
    replies, and stands at the first call that is missing, or at the end."""

    def __init__(
        self,
        conversation: Conversation,
        sample: int,
        turns: Turns,
        lookup: Lookup,
        redo: Redo | None,
        pinned: Sequence[AttemptHead] = (),
    ) -> None:
        """Its first steps take the `pinned` attempts, whatever newer ones there are."""
        self.conversation = conversation
        self.sample = sample
        self.turns = turns
        self.variant = lookup.variant
        self.steps: list[Step] = []
        self.missing_key = ""
        self.retried: AttemptHead | None = None  # the rejected or cut reply that it makes again
        self.begun: Beginning | AttemptHead | None = None  # what the missing call goes on from
        self.last_made = 0.0  # when the first call was last answered
        self._lookup = lookup
        self._redo = redo
        self._pinned = pinned
        self._follow(None)

    @property
    def digest(self) -> str:
        """In its keys. A logged call has its own, which stays as its session grows."""
        own = self.turns.logged_as if isinstance(self.turns, RecordedTurn) else ""
        return own or self.conversation.digest

    @property
    def parent(self) -> AttemptHead | None:
        """The attempt whose reply the missing call's history ends with."""
        return self.steps[-1].attempt if self.steps and self.turns.chained else None

    @property
    def is_refresh(self) -> bool:
        return self._redo is not None and 0 < self.last_made <= self._redo.refresh_until

    @property
    def most_calls_left(self) -> int:
        if self.missing_key and isinstance(self.turns, RegeneratedTurns):
            return max(1, self.turns.most_calls - len(self.steps))
        return int(bool(self.missing_key))

    @property
    def supervised_tokens(self) -> int:
        """Of what stays, if this run has yet to make a call of it."""
        steps = self.steps if self._redo and self.missing_key else self.standing().steps
        return sum(step.attempt.output_tokens for step in steps if not step.reason)

    def standing(self) -> "Walk":
        """The version that a release takes: this one only once it is whole and sound, or if no
        older one is better."""
        if self._is_whole:
            return self
        best = self
        for version in self.older_versions():
            # A cut that costs no turn stands: passing over long replies would bias the data short.
            if not best._is_sound or version._rows > best._rows:
                best = max(best, version, key=Walk._worth)
            if version._is_whole:
                break
        return best

    def older_versions(self) -> Iterator["Walk"]:
        """What earlier replies led to, newest first."""
        if not self.turns.chained:
            return
        for position in reversed(range(len(self._pinned), len(self.steps))):
            step, before = self.steps[position], [each.attempt for each in self.steps[:position]]
            seen = {step.attempt.digest}
            for older in reversed(step.attempts):
                if older.digest not in seen and not self._lookup.reason(older):
                    seen.add(older.digest)
                    start = self.conversation, self.sample, self.turns.restarted(), self._lookup
                    yield (version := Walk(*start, None, [*before, older]))
                    yield from version.older_versions()

    def call(self, previous: Attempt | None, family: Family) -> Call:
        """The missing one. `previous` is `parent` in full, whose history has the instruction."""
        sampling, messages = self.variant.sampling, self.turns.messages(previous, family)
        if sampling.instruction and previous is None:
            messages = with_instruction(messages, sampling.instruction)
        return sampling.call(messages, self.conversation.tools)

    def answer(self, attempt: AttemptHead) -> None:
        """Go on from a new attempt at the missing call."""
        self._follow(attempt)

    @property
    def _is_sound(self) -> bool:
        return not self.missing_key and self.steps[-1].reason in ("", *UNFIT)

    @property
    def _is_whole(self) -> bool:
        return self._is_sound and self.steps[-1].attempt.finish_reason != "length"

    @property
    def _rows(self) -> int:
        return sum(not step.reason for step in self.steps)

    def _worth(self) -> tuple[bool, bool, int]:
        return not self.missing_key, self._is_whole, self._rows

    def _follow(self, fresh: AttemptHead | None) -> None:
        lookup, recorded = self._lookup, self.conversation.recorded
        while True:
            call = self.digest, self.sample, self.turns.turn, self.parent
            if recorded:
                call = recorded[self.turns.turn].digest, 0, 0, None
            self.missing_key, attempts = lookup.attempts(*call)
            attempts = [*attempts, fresh] if fresh else attempts
            self.begun = None if fresh else lookup.beginning(self.missing_key)
            if not attempts:
                return
            position, newest = len(self.steps), attempts[-1]
            is_pinned = position < len(self._pinned)
            current = self._pinned[position] if is_pinned else lookup.current(attempts)
            reason, newest_reason = lookup.reason(current), lookup.reason(newest)
            if not self.steps and fresh is None:
                self.last_made = newest.created
            if fresh is None and self._is_due(current, attempts, newest_reason):
                return
            key, fresh, self.missing_key = self.missing_key, None, ""
            reasons = lookup.reason(attempts[0]), newest_reason
            self.steps.append(Step(self.turns.turn, key, current, reason, attempts, *reasons))
            called = current.called.split("\n") if current.called else []
            is_cut = current.finish_reason == "length"
            if (reason and not recorded) or not self.turns.advance(called, is_cut):
                return

    def _is_due(self, current: AttemptHead, attempts: Sequence[AttemptHead], reason: str) -> bool:
        redo, newest = self._redo, attempts[-1]
        if redo is None:
            return False
        if isinstance(self.begun, Beginning):
            has_failed = newest.created >= self.begun.updated
            self.retried = newest if has_failed else self.retried
            return not (has_failed and newest.created >= redo.settled_since)
        if self.is_refresh and redo.refreshes:
            self.retried = newest if reason else self.retried
            return True
        if is_wanted := redo.wants(current, newest, reason):
            self.retried, self.begun = newest, redo.cut_to_go_on_from(attempts)
        return is_wanted
