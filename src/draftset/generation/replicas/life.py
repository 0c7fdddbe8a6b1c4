"""One replica, from the moment that it is asked for until its GPUs are given back."""

import asyncio
import math
from dataclasses import dataclass

from draftset.generation.progress import ServerState, Stage
from draftset.generation.server import Server
from draftset.launch.site import Replica
from draftset.wording import capitalised


@dataclass(eq=False)
class Life:
    """Times are those of `Clock.now`, as the replica's are."""

    replica: Replica
    asked: float  # or found
    task: asyncio.Task[None] | None = None  # what is being done about it
    server: Server | None = None  # from when it is healthy
    problem: str = "it has no address yet"  # why it is not healthy
    has_served: bool = False  # it has passed the probes
    had_requests: bool = False
    has_replied: bool = False
    away_since: float | None = None
    is_stuck: bool = False  # it has been away for long, and cannot be replaced where it is
    spare_since: float | None = None
    has_successor: bool = False  # so it no longer counts towards the recipe's number
    is_leaving: bool = False
    is_released: bool = False  # nothing needs it any more

    @property
    def stage(self) -> Stage:
        if self.is_leaving:
            return Stage.LEAVING
        if self.server and self.server.engine is not None:
            return Stage.IN_USE
        if self.has_served:
            return Stage.AWAY
        return Stage.QUEUED if self.replica.since is None else Stage.LOADING

    @property
    def title(self) -> str:
        """To begin a sentence."""
        return capitalised(self.replica.name)

    @property
    def seated(self) -> int:
        return self.server.seated if self.server else 0

    def state(self, as_member: ServerState | None, now: float) -> ServerState:
        replica, state = self.replica, as_member or ServerState(name="")
        state.name, state.replica = replica.url or replica.name, replica.name
        state.stage, state.detail = self.stage, replica.detail
        if replica.since is not None and replica.until < math.inf:
            state.seconds_left = max(0, replica.until - now)
        if self.stage in (Stage.QUEUED, Stage.LOADING):
            state.absence = ""
        return state
