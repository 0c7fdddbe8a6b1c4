"""Which stored attempts a recipe stands on, and which newer ones have replaced."""

from collections.abc import Iterable
from itertools import chain

from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import Walk
from draftset.store.attempts import Marks


def used_by(ledgers: Iterable[Ledger]) -> tuple[Marks, set[str]]:
    """All that a release would take or a gate would judge, and the keys of the calls that a
    stored beginning may belong to."""
    used, open_keys = Marks(), set[str]()
    for ledger in ledgers:
        beginnings = ledger.store.beginnings.by_key
        for walk in chain.from_iterable(ledger.walks()):
            used |= _used(walk)
            open_keys |= beginnings.keys() & [walk.missing_key, *(s.key for s in walk.steps)]
    return used, open_keys


def superseded_in(ledgers: Iterable[Ledger]) -> Marks:
    """What no plan or gate will look at again: older replies to a call, and the turns after them.
    A call keeps its first attempt if a gate counts that, and all if its reply is cut."""
    superseded = Marks()
    for ledger in ledgers:
        for walk in chain.from_iterable(ledger.walks()):
            if all(len(step.attempts) == 1 for step in walk.steps):
                continue
            if any(step.attempt.finish_reason == "length" for step in walk.steps):
                continue
            used = _used(walk)
            for step in walk.steps:
                if any(ledger.reason(each) for each in step.attempts):
                    used.add_attempt(step.attempts[0])
            for step in (s for version in (walk, *walk.older_versions()) for s in version.steps):
                for attempt in step.attempts:
                    if attempt.key == step.key and not used.has(attempt):  # no imported one
                        superseded.add_attempt(attempt)
    return superseded


def _used(walk: Walk) -> Marks:
    used = Marks()
    for step in (*walk.steps, *walk.standing().steps):
        used.add_attempt(step.attempt)
        used.add_attempt(step.newest)
    return used
