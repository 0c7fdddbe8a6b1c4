"""What a run will reuse and what it will generate, worked out before anything is spent."""

import math

from pydantic import BaseModel

from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import Redo


class Plan(BaseModel, frozen=True):
    """Conversations are counted once per sample."""

    dataset: str
    conversations: int
    to_generate: int
    reused_replies: int
    refreshed: int
    refresh_until: float
    retry_rejects: bool
    is_estimate: bool  # a token budget decides how many are really needed

    def redo(self, ledger: Ledger, context: int) -> Redo:
        return Redo(ledger.sampling.max_tokens, self.retry_rejects, context, self.refresh_until)


def plan(ledger: Ledger, *, refresh: float, retry_rejects: bool) -> Plan:
    refresh_until = _refresh_until(ledger, refresh) if refresh else 0
    redo = Redo(ledger.sampling.max_tokens, retry_rejects, refresh_until=refresh_until)
    total = missing = reused = refreshed = tokens = 0
    for walks in ledger.walks(redo):
        for walk in walks:
            total += 1
            missing += bool(walk.missing_key)
            reused += len(walk.steps)
            refreshed += 0 < walk.last_made <= refresh_until
            tokens += walk.supervised_tokens
        # The missing ones will fill the budget too, at the rate of the stored ones.
        if (
            missing
            and total - missing >= 20
            and tokens * total / (total - missing) >= ledger.budget
        ):
            break
    return Plan(
        dataset=ledger.name,
        conversations=total,
        to_generate=missing,
        reused_replies=reused,
        refreshed=refreshed,
        refresh_until=refresh_until,
        retry_rejects=retry_rejects,
        is_estimate=bool(missing and ledger.settings.token_budget),
    )


def _refresh_until(ledger: Ledger, share: float) -> float:
    """The moment that parts the oldest share from the rest. As a moment, it survives a retry of
    the task: what was refreshed meanwhile is newer."""
    ages = sorted(walk.last_made for walks in ledger.walks() for walk in walks if walk.last_made)
    count = math.ceil(round(share * len(ages), 6))
    return ages[count - 1] if count else 0
