"""What each dataset was like when it was last published: the store's note `baselines`.

The latest manifest alone would not do. It forgets a slow slide, and after one bad night it
describes the bad release.
"""

from contextlib import suppress

from pydantic import BaseModel

from draftset.errors import InputError
from draftset.gates.account import Account
from draftset.gates.limits import passes
from draftset.ledger.lookup import UNFIT
from draftset.prompts.survey import Survey
from draftset.release.reader import Release
from draftset.store.store import Store

LARGE_DROP = 0.2
HOLD_SECONDS = 30 * 86400

_NOTE = "baselines"


def shrank(before: int, now: int, limit: float = LARGE_DROP) -> bool:
    """As with every gate, a loss of a few is noise, unless they are half of all."""
    return now < before and not passes(before - now, before, limit)


class Size(BaseModel, frozen=True):
    conversations: int  # in a dataset's source
    rows: int  # in a release

    def is_far_below(self, other: "Size") -> bool:
        return shrank(other.conversations, self.conversations) or shrank(other.rows, self.rows)


class Hold(BaseModel, frozen=True):
    """The last release before a large drop, which pruning spares."""

    release: str
    size: Size  # to be regained
    until: float


class Baseline(BaseModel, frozen=True):
    release: str  # the last that had this dataset
    selected: int  # its conversations there
    survey: Survey
    peak: Size  # the most that it has had since a large drop was last let through
    caps: dict[str, int | None] | None = None  # the recipe's `limit` and the like, where known
    hold: Hold | None = None
    absent_since: float | None = None  # None while the latest release has it

    def hold_after(
        self, size: Size | None, has_dropped: bool, existing: list[str], now: float
    ) -> Hold | None:
        """A second bad night prolongs the hold and does not move it, so there is only ever one."""
        hold = self.hold
        if hold and (now >= hold.until or hold.release not in existing):
            hold = None
        if hold and size and not size.is_far_below(hold.size):
            hold = None
        if not has_dropped:
            return hold
        release, peak = (hold.release, hold.size) if hold else (self.release, self.peak)
        prolonged = Hold(release=release, size=peak, until=now + HOLD_SECONDS)
        return prolonged if release in existing else None


class Baselines(BaseModel, frozen=True):
    """Imports publish other files than runs do, perhaps under the same names."""

    generated: dict[str, Baseline] = {}
    imported: dict[str, Baseline] = {}

    @classmethod
    def read(cls, store: Store) -> "Baselines":
        """What is damaged is passed over, because the next release writes it anew."""
        if not store.output.exists("latest.json"):
            return cls()
        if note := store.read_note(_NOTE, cls):
            return note
        with suppress(InputError):
            return _of_release(Release.open(store.output))
        return cls()

    def write(self, store: Store) -> None:
        store.write_note(_NOTE, self)


def _of_release(release: Release) -> Baselines:
    """For an output that has no note."""
    accounts = release.manifest.datasets
    found = {name: _of_account(release.manifest.release, each) for name, each in accounts.items()}
    is_import = any("imported" in account.sampling for account in accounts.values())
    return Baselines(imported=found) if is_import else Baselines(generated=found)


def _of_account(release: str, account: Account) -> Baseline:
    not_taken = sum(account.skipped.get(why, 0) for why in ("over_limit", "over_budget", *UNFIT))
    conversations = account.selected + not_taken
    return Baseline(
        release=release,
        selected=account.selected,
        survey=Survey(conversations=conversations, garbled=Survey.count_garbled(account.skipped)),
        peak=Size(conversations=conversations, rows=account.rows),
    )
