"""How long a run waits while it has no server, and none is on its way."""

import logging
from collections.abc import Sequence

from draftset.clock import Clock
from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.generation.brake import Brake
from draftset.generation.progress import Activity, Phase, Stage
from draftset.generation.server import Server

logger = logging.getLogger(__name__)


class Outage:
    def __init__(self, patience: float, activity: Activity, brake: Brake, clock: Clock) -> None:
        self._patience = patience
        self._activity = activity
        self._brake = brake
        self._clock = clock
        self._since: float | None = None

    def end(self) -> None:
        self._since = None

    def mind(self, servers: Sequence[Server]) -> Phase:
        """While none of them is in use. A queue or a load is no outage."""
        states, now = self._activity.servers, self._clock.monotonic()
        stages = {each.stage for each in states}
        if stages & {Stage.LOADING, Stage.QUEUED}:
            self.end()
            return Phase.AWAITING_HEALTH if Stage.LOADING in stages else Phase.QUEUED
        if self._since is None:
            self._since = now
            logger.warning("Every server is away. Waiting up to %.0f s for one.", self._patience)
        elif now - self._since > self._patience:
            details = [
                f"The run waited {self._patience:.0f} s for one (`server.outage_timeout`).",
                *(f"{each.name}: {each.absence}" for each in states),
            ]
            if any(server.failed_probe for server in servers):
                self._brake.pull(DraftsetError("\n  ".join([StopCause.NO_SERVER, *details])))
            else:
                self._brake.pull(Stopped(StopCause.NO_SERVER, *details))
        return Phase.OUTAGE
