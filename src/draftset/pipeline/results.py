"""What the stages of a run have found so far. The summary and the artifacts are made from it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from draftset.errors import DraftsetError
from draftset.ledger.ledger import Ledger
from draftset.pipeline.decision import Decision
from draftset.pipeline.plan import Plan
from draftset.pipeline.shrink import Shrinkage
from draftset.pipeline.speed import Speed
from draftset.servers.checkup import Checkup


class Published(NamedTuple):
    url: str
    is_new: bool
    decision: Decision
    dropped: list[str]  # datasets that the release before it had, and it has not
    pruned: list[str]


@dataclass
class Results:
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    shrinkage: Shrinkage = field(init=False, repr=False)  # there once the ledgers are
    plans: dict[str, Plan] = field(default_factory=dict)
    checkups: list[Checkup] = field(default_factory=list)
    interruptions: dict[str, DraftsetError] = field(default_factory=dict)  # of generating
    speed: Speed | None = None  # as a pilot measured it
    published: Published | None = None
    exports: dict[int, str | DraftsetError] = field(default_factory=dict)  # by place in the recipe
    upkeep: list[str] = field(default_factory=list)  # what was done to the store, or could not be
    kept_tokens: tuple[int, int] = 0, 0  # replies that are under way, and their tokens
    failure_report: str = ""
    notices: list[str] = field(default_factory=list)  # what befell its servers
