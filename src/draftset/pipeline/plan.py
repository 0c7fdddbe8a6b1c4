"""What a run will reuse and what it will generate, worked out before anything is spent."""

import math
from collections import Counter
from dataclasses import dataclass, field

from draftset.gates.limits import limits_of, passes
from draftset.gates.tripwire import Outlook
from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import UNFIT, Redo, Walk


@dataclass
class Sizes:
    """Of a dataset's finished conversations. Rejected replies count, as they cost GPU time too."""

    conversations: int = 0
    replies: int = 0
    tokens: int = 0

    def add(self, walk: Walk) -> None:
        if not walk.missing_key and (tokens := sum(s.attempt.output_tokens for s in walk.steps)):
            self.conversations += 1
            self.replies += len(walk.steps)
            self.tokens += tokens


@dataclass
class Plan:
    """It counts conversations, once per sample."""

    ledger: Ledger
    redo: Redo
    reused: int = 0
    rejected: int = 0
    unfit: int = 0
    to_generate: int = 0
    to_refresh: int = 0  # of those to generate
    most_calls: int = 0  # that those can take
    over_limit: int = 0  # of those reused: with a reply that is longer than `max_tokens` now allows
    stored_tokens: int = 0  # supervised, of what stays
    sizes: Sizes = field(default_factory=Sizes)
    reasons: Counter[str] = field(default_factory=Counter)  # of the replies that stay; "" is kept

    @property
    def conversations(self) -> int:
        return self.reused + self.rejected + self.unfit + self.to_generate

    @property
    def doomed_gates(self) -> list[str]:
        """Those that will fail even if every new reply is sound."""
        calls = self.sizes.replies / self.sizes.conversations if self.sizes.conversations else 1
        total = self.reasons.total() + math.ceil(self.to_generate * calls)
        limits = limits_of(self.ledger.gates).items()
        return [gate for gate, limit in limits if not passes(self.reasons[gate], total, limit)]

    @property
    def outlook(self) -> Outlook:
        """Where a budget decides how far the run goes, the plan has only guessed."""
        ledger = self.ledger
        everything = ledger.selection.selected * ledger.settings.samples
        is_guess = ledger.settings.token_budget or ledger.pilot
        return Outlook(self.reasons, max(self.most_calls, everything if is_guess else 0))

    def tokens(self, typical_reply: float | None) -> float | None:
        """To be generated. `typical_reply` stands in where nothing of this dataset is stored."""
        sizes = self.sizes
        each = sizes.tokens / sizes.conversations if sizes.conversations else typical_reply
        if each is None:
            return None
        return max(0, min(each * self.to_generate, self.ledger.budget - self.stored_tokens))

    def add(self, walk: Walk) -> None:
        self.stored_tokens += walk.supervised_tokens
        for step in walk.steps:
            self.reasons[step.newest_reason] += step.newest_reason not in UNFIT
        if walk.missing_key:
            self.to_generate += 1
            self.most_calls += walk.most_calls_left
            self.to_refresh += walk.is_refresh
        elif walk.steps[0].reason in UNFIT:
            self.unfit += 1
        elif walk.steps[0].reason:
            self.rejected += 1
        else:
            self.reused += 1
            limit = self.redo.max_tokens
            self.over_limit += any(step.attempt.output_tokens > limit for step in walk.steps)


def plan_of(ledger: Ledger, refresh: float, refresh_until: float | None, is_rerun: bool) -> Plan:
    """`refresh_until` is given by a resumed run, which goes on with the share that it began."""
    sizes = Sizes()
    if refresh:
        oldest_share_ends = _survey(ledger, refresh, sizes)
        refresh_until = refresh_until or oldest_share_ends
    redo = Redo(ledger.sampling.max_tokens, is_rerun, refresh_until=refresh_until or 0)
    plan = Plan(ledger, redo, sizes=sizes)
    for walks in ledger.walks(redo):
        for walk in walks:
            plan.add(walk)
            if not refresh:
                sizes.add(walk)
        # The missing ones will fill the budget too, at the rate of the stored ones.
        stored = plan.conversations - plan.to_generate
        if stored >= 20 and plan.stored_tokens * plan.conversations / stored >= ledger.budget:
            break
    return plan


def _survey(ledger: Ledger, share: float, sizes: Sizes) -> float:
    """The moment that parts the oldest share from the rest. As a moment, it survives a retry of
    the task: what was refreshed meanwhile is newer."""
    ages = []
    for walk in (walk for walks in ledger.walks() for walk in walks if walk.last_made):
        ages.append(walk.last_made)
        sizes.add(walk)
    count = math.ceil(round(share * len(ages), 6))
    return sorted(ages)[count - 1] if count else 0
