"""Replies that stay in the store and count for nothing, so that their calls are made again."""

from pydantic import BaseModel

from draftset.records import Origin
from draftset.store.attempts import AttemptHead


class Period(BaseModel, frozen=True):
    """All that a server made while it may have changed, or the rejects of a faulty one."""

    server: str
    since: float
    until: float
    rejects_only: bool


class Disowned(BaseModel):
    periods: list[Period] = []

    def holds(self, origin: AttemptHead | Origin, ended: float, *, is_reject: bool) -> bool:
        """Also if only an earlier part of the reply was made in such a period."""
        return any(
            each.since <= moment <= each.until
            and each.server == server
            and (is_reject or not each.rejects_only)
            for moment, server in parts(origin, ended)
            for each in self.periods
        )

    def including(self, newer: list[Period]) -> "Disowned":
        """A period that has grown takes the place of its shorter self."""
        by_start = {(e.server, e.since, e.rejects_only): e for e in (*self.periods, *newer)}
        return Disowned(periods=list(by_start.values()))


def parts(origin: AttemptHead | Origin, ended: float) -> list[tuple[float, str]]:
    """For each part of a reply, when its last token came and from which server."""
    earlier = (line.split(" ", 1) for line in origin.begun_on.splitlines())
    return [*((float(moment), server) for moment, server in earlier), (ended, origin.server)]


def begun_on(origin: Origin, ended: float) -> str:
    """That field of a reply which goes on from this one."""
    return "\n".join(f"{moment!r} {server}" for moment, server in parts(origin, ended))
