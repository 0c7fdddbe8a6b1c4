"""Following one sample of one conversation through the store, call by call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from draftset.ledger.turns import Turns
from draftset.records import Conversation
from draftset.store.attempts import AttemptHead
from draftset.store.disowned import Disowned
from draftset.store.index import Index
from draftset.store.keys import Keys

# These are the prompt's fault, not the model's, so they count as skipped and no gate sees them.
UNFIT = ("too_long", "template_error")


def reason_to_reject(attempt: AttemptHead, keeps_cut: bool) -> str:
    """Its verdict, or that it was cut in a dataset that has a `truncated` gate."""
    is_dropped = attempt.finish_reason == "length" and not keeps_cut
    return attempt.verdict or ("truncated" if is_dropped else "")


def is_disowned(attempt: AttemptHead, reason: str, disowned: Disowned) -> bool:
    return disowned.holds(attempt, is_reject=reason not in ("", *UNFIT))


@dataclass(frozen=True)
class Redo:
    """Which stored calls a run makes again, besides errors and replies cut by a lower limit."""

    max_tokens: int
    rejects: bool = False
    context: int = 0  # prompts that ran into a smaller context than this
    refresh_until: float = 0  # whole conversations last made by this time
    settled_since: float = math.inf  # what was made since then is not tried again

    def wants(self, current: AttemptHead, newest: AttemptHead, reason: str) -> bool:
        """`reason` is the newest attempt's."""
        if newest.created >= self.settled_since:
            return False
        if current.finish_reason == "too_long" and current.context_limit < self.context:
            return True
        # Not if the context cut it, nor if a try with the higher limit was already rejected.
        was_cut = current.finish_reason == "length" and current.output_tokens >= current.max_tokens
        return (
            newest.finish_reason == "error"
            # Format 1 took a few dropped connections for crashes.
            or (newest.finish_reason == "crash" and not newest.server)
            or (was_cut and newest.max_tokens < self.max_tokens)
            or (self.rejects and bool(reason))
        )


@dataclass(frozen=True)
class Lookup:
    """Finds a dataset's attempts, and says which of them counts."""

    index: Index
    keys: Keys
    stand_ins: Keys | None
    keeps_cut: bool
    disowned: Disowned

    def reason(self, attempt: AttemptHead) -> str:
        return reason_to_reject(attempt, self.keeps_cut)

    def current(self, attempts: Sequence[AttemptHead]) -> AttemptHead:
        """The newest kept attempt, or else the newest."""
        for attempt in reversed(attempts):
            if not self.reason(attempt):
                return attempt
        return attempts[-1]


class Step(NamedTuple):
    """A release takes `attempt`. The gates judge `newest`, which differs if it was rejected and
    an older one was kept."""

    turn: int
    attempt: AttemptHead
    reason: str
    first_reason: str
    newest: AttemptHead
    newest_reason: str


class Walk:
    """Stands at the first call that is missing, or at the conversation's end."""

    def __init__(
        self,
        conversation: Conversation,
        sample: int,
        turns: Turns,
        lookup: Lookup,
        redo: Redo | None,
    ) -> None:
        self.conversation = conversation
        self.sample = sample
        self.turns = turns
        self.steps: list[Step] = []
        self.missing_key = ""
        self.retried: AttemptHead | None = None  # the rejected or cut reply that it makes again
        self.last_made = 0.0  # when the first call was last answered
        self._lookup = lookup
        self._redo = redo
        self._follow(None)

    @property
    def parent(self) -> AttemptHead | None:
        """The attempt whose reply the missing call's history ends with."""
        return self.steps[-1].attempt if self.steps and self.turns.chained else None

    @property
    def is_refresh(self) -> bool:
        return self._redo is not None and 0 < self.last_made <= self._redo.refresh_until

    @property
    def most_calls_left(self) -> int:
        """Each call follows a question or a tool's result."""
        inputs = sum(each["role"] in ("user", "tool") for each in self.conversation.messages)
        return max(1, inputs - len(self.steps)) if self.missing_key else 0

    @property
    def supervised_tokens(self) -> int:
        return sum(step.attempt.output_tokens for step in self.steps if not step.reason)

    def answer(self, attempt: AttemptHead) -> None:
        """Go on from a new attempt at the missing call."""
        self._follow(attempt)

    def _follow(self, fresh: AttemptHead | None) -> None:
        while True:
            self.missing_key = self._key(self._lookup.keys)
            attempts = self._attempts(fresh)
            if not attempts:
                return
            current, newest = self._lookup.current(attempts), attempts[-1]
            reason, newest_reason = self._lookup.reason(current), self._lookup.reason(newest)
            if not self.steps and fresh is None:
                self.last_made = newest.created
            if fresh is None and self._is_due(current, newest, newest_reason):
                if newest_reason or not self.is_refresh:
                    self.retried = newest
                return
            fresh, self.missing_key = None, ""
            first_reason = self._lookup.reason(attempts[0])
            step = Step(self.turns.turn, current, reason, first_reason, newest, newest_reason)
            self.steps.append(step)
            called = current.called.split("\n") if current.called else []
            if reason or not self.turns.advance(called, current.finish_reason == "length"):
                return

    def _attempts(self, fresh: AttemptHead | None) -> Sequence[AttemptHead]:
        lookup = self._lookup
        attempts: Sequence[AttemptHead] = lookup.index.attempts(self.missing_key)
        if lookup.disowned.periods:
            attempts = [
                a for a in attempts if not is_disowned(a, lookup.reason(a), lookup.disowned)
            ]
        if lookup.stand_ins and self.sample == 0:
            imported = lookup.index.attempts(self._key(lookup.stand_ins))
            attempts = [*(each for each in imported if not lookup.reason(each)), *attempts]
        return [*attempts, fresh] if fresh else attempts

    def _is_due(self, current: AttemptHead, newest: AttemptHead, reason: str) -> bool:
        if self._redo is None:
            return False
        return self.is_refresh or self._redo.wants(current, newest, reason)

    def _key(self, keys: Keys) -> str:
        parent = self.parent
        follows = parent.digest if parent else ""
        return keys.key(self.conversation.digest, self.sample, self.turns.turn, follows)
