"""Replies that stay in the store and count for nothing, so that their calls are made again."""

from pydantic import BaseModel

from draftset.store.attempts import AttemptHead


class Period(BaseModel, frozen=True):
    """All that a server finished while it may have changed, or the rejects of a faulty one."""

    server: str
    since: float
    until: float
    rejects_only: bool


class Disowned(BaseModel):
    periods: list[Period] = []

    def holds(self, attempt: AttemptHead, is_reject: bool) -> bool:
        return any(
            each.since <= attempt.created <= each.until
            and each.server == attempt.server
            and (is_reject or not each.rejects_only)
            for each in self.periods
        )

    def including(self, newer: list[Period]) -> "Disowned":
        """A period that has grown takes the place of its shorter self."""
        by_start = {(e.server, e.since, e.rejects_only): e for e in (*self.periods, *newer)}
        return Disowned(periods=list(by_start.values()))
