"""What a run will reuse and what it will generate, worked out before anything is spent."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from draftset.gates.limits import limits_of, passes
from draftset.gates.tripwire import Outlook
from draftset.ledger.ledger import Ledger, by_sample
from draftset.ledger.lookup import UNFIT
from draftset.ledger.redo import Redo, is_cut_by_the_server
from draftset.ledger.walk import Walk

_ENOUGH_TO_TELL = 20  # conversations, of how long the others will be


@dataclass
class Sizes:
    """Of a dataset's finished conversations. Rejected replies count, as they cost GPU time too."""

    conversations: int = 0
    replies: int = 0
    tokens: int = 0

    def add(self, walks: list[Walk]) -> None:
        replies = [step.attempt.output_tokens for walk in walks for step in walk.steps]
        if any(replies) and not any(walk.missing_key for walk in walks):
            self.conversations += 1
            self.replies += len(replies)
            self.tokens += sum(replies)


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
    refreshes_wait: bool = False  # for calls that are missing or unfinished
    begun: int = 0  # replies that go on from stored tokens
    begun_tokens: int = 0
    cut_by_servers: int = 0  # replies that stay
    most_calls: int = 0  # that those can take
    over_limit: int = 0  # of those reused: with a reply that is longer than `max_tokens` now allows
    stored_tokens: int = 0  # supervised, of what stays
    sizes: Sizes = field(default_factory=Sizes)
    reasons: Counter[str] = field(default_factory=Counter)  # of the replies that stay; "" is kept
    variants: dict[str, "Plan"] = field(default_factory=dict)  # the same counts for each, by name

    @property
    def conversations(self) -> int:
        return self.reused + self.rejected + self.unfit + self.to_generate

    @property
    def doomed_gates(self) -> list[str]:
        """Those that will fail even if every new reply is sound."""
        calls = self.sizes.replies / self.sizes.conversations if self.sizes.conversations else 1
        judged = [
            (each.reasons, each.reasons.total() + math.ceil(each.to_generate * calls))
            for each in (self, *self.variants.values())
        ]
        return [
            gate
            for gate, limit in limits_of(self.ledger.gates).items()
            if not all(passes(reasons[gate], total, limit) for reasons, total in judged)
        ]

    @property
    def outlook(self) -> Outlook:
        """Where a budget decides how far the run goes, the plan has only guessed."""
        ledger = self.ledger
        everything = ledger.selection.selected * ledger.settings.samples
        is_guess = ledger.settings.token_budget or ledger.pilot
        variants = {name: each.outlook for name, each in self.variants.items()}
        return Outlook(self.reasons, max(self.most_calls, everything if is_guess else 0), variants)

    @property
    def stored(self) -> int:
        return self.conversations - self.to_generate

    @property
    def likely_supervised(self) -> float:
        """In the end, if the missing conversations are like the stored ones."""
        return self.stored_tokens * self.conversations / (self.stored or 1)

    @property
    def is_foreseeable(self) -> bool:
        """Not after a stop, when it is the short replies that are stored."""
        return not self.to_generate or (self.stored >= _ENOUGH_TO_TELL and not self.begun)

    def tokens(self, typical_reply: float | None) -> float | None:
        """To be generated. `typical_reply` stands in where nothing of this dataset is stored."""
        sizes = self.sizes
        each = sizes.tokens / sizes.conversations if sizes.conversations else typical_reply
        if each is None:
            return None
        return max(0, min(each * self.to_generate, self.ledger.budget - self.stored_tokens))

    def add(self, walks: list[Walk]) -> None:
        """Those of one sample."""
        variant = walks[0].variant
        if variant.name in self.variants:
            self.variants[variant.name].add(walks)
        longest = variant.sampling.max_tokens
        steps = [step for walk in walks for step in walk.steps]
        self.stored_tokens += sum(walk.supervised_tokens for walk in walks)
        for step in steps:
            self.reasons[step.newest_reason] += step.newest_reason not in UNFIT
            self.cut_by_servers += is_cut_by_the_server(step.attempt)
        if missing := [walk for walk in walks if walk.missing_key]:
            self.to_generate += 1
            self.most_calls += sum(walk.most_calls_left for walk in missing)
            self.to_refresh += any(walk.is_refresh for walk in missing)
            begun = [walk.begun.output_tokens for walk in missing if walk.begun]
            self.begun += len(begun)
            self.begun_tokens += sum(begun)
            self.over_limit += any(tokens > longest for tokens in begun)
        elif not all(step.reason for step in steps):
            self.reused += 1
            self.over_limit += any(s.attempt.output_tokens > longest for s in steps)
        elif steps[0].reason in UNFIT:
            self.unfit += 1
        else:
            self.rejected += 1


def plan_of(ledger: Ledger, redo: Redo, refresh: float) -> Plan:
    """A resumed run gives `refresh_until` in `redo`, and goes on with the share that it began."""
    plan = Plan(ledger, redo, variants={n: Plan(part, redo) for n, part in ledger.parts.items()})
    if refresh:
        oldest_share_ends = _survey(plan, refresh)
        plan.redo = replace(redo, refresh_until=redo.refresh_until or oldest_share_ends)
    for walks in ledger.walks(plan.redo):
        for sample in by_sample(walks):
            plan.add(sample)
            if not refresh:
                plan.sizes.add(sample)
        # The missing ones will fill the budget too, at the rate of the stored ones.
        if plan.stored >= _ENOUGH_TO_TELL and plan.likely_supervised >= ledger.budget:
            break
    return plan


def _survey(plan: Plan, share: float) -> float:
    """The moment that parts the oldest share from the rest. As a moment, it survives a retry of
    the task: what was refreshed meanwhile is newer."""
    ages = []
    for walks in plan.ledger.walks(replace(plan.redo, refreshes=False)):
        ages += [walk.last_made for walk in walks if walk.last_made]
        plan.refreshes_wait |= any(walk.missing_key for walk in walks)
        for sample in by_sample(walks):
            plan.sizes.add(sample)
    count = math.ceil(round(share * len(ages), 6))
    return sorted(ages)[count - 1] if count else 0
