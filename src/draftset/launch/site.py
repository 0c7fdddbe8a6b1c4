"""Where a run's replicas come from: boxes, or a scheduler. A site acts, and the pool decides."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol


class End(StrEnum):
    TAKEN = "taken"  # pre-empted, cancelled, or lost with its node: no fault of the recipe's
    TIME_LIMIT = "time limit"
    DIED = "died"


@dataclass(frozen=True)
class Replica:
    """One life of one launched server, as it was last seen. Times are by this machine's clock."""

    id: str  # never that of another life
    name: str  # for people, such as "job 1234" or "replica 2 on gpu-box.example"
    gpus: int  # on all its nodes
    place: str = ""  # one of the site's `places`, or a job's nodes once it has them
    since: float | None = None  # when it got its GPUs; None while it waits in a queue
    until: float = math.inf  # its time limit
    url: str = ""  # from when it is known, which is before it is healthy
    api_key: str = field(default="", repr=False)
    is_kept: bool = False  # it outlasts the run, so the run never gives it back
    detail: str = ""  # a few words: why it waits, where it runs or how it ended
    end: End | None = None
    cause: str = ""  # of a death, from its log, worded to stand alone


class Site(Protocol):
    """Its state is on the boxes or the cluster, so any process with the recipe can take over.

    Every method blocks, and may be called from several threads at once. One that cannot reach
    the site raises TransientError.
    """

    @property
    def replicas(self) -> int:
        """How many the recipe asks for, in all."""

    @property
    def places(self) -> Sequence[str]:
        """One for each replica where they are fixed. Empty where a scheduler chooses."""

    def describe(self) -> str:
        """Where the servers would run, and their command line. An empty line sets off a script."""

    def open(self, keep: bool = False) -> list[Replica]:
        """Refuse a launch that cannot work, and take over what a crashed run or `server up` left.

        With fixed places, `add` may do both for its own place instead.
        """

    def add(self, place: str = "", avoid: Collection[str] = (), keep: bool = False) -> Replica:
        """Start one, without waiting for a queue or for health. A scheduler is asked to `avoid`
        the places of earlier replicas. With `keep`, later runs use it and leave it running."""

    def look(self, replicas: Sequence[Replica], in_use: Collection[str] = ()) -> list[Replica]:
        """The same replicas as they are now. Those whose ids are `in_use` are answering requests.

        It mends dropped tunnels. A live run calls it at least every ten seconds or so.
        """

    def give_back(self, replicas: Sequence[Replica], *, are_hung: bool = False) -> None:
        """Free their GPUs. A kept one is left alone, unless it is hung.

        In a fixed place a hung one is restarted here and now, and the next `add` finds the new
        one. If that is not allowed this raises, and the pool keeps the old one.
        """

    def down(self, asked: bool = False) -> bool:
        """Stop what this run or a dead one started. True if something was.

        It ends within 25 s, and only warns of a failure. When `asked`, it stops the recipe's
        servers whoever started them, and a failure is raised.
        """

    def standing(self) -> list[Replica]:
        """The recipe's replicas that exist now, whoever started them. It changes nothing."""

    def logs(self, lines: int) -> dict[str, str]:
        """The end of each replica's log, by its name, the latest that have ended included."""

    def close(self) -> None:
        """Close the tunnels, and leave the servers alone."""
