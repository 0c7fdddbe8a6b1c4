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
        self.has_failed_probe = False  # on a replica that has since been given back
        self._patience = patience
        self._activity = activity
        self._brake = brake
        self._clock = clock
        self._waited = 0.0
        self._minded: float | None = None  # when, if nothing was on its way then

    def end(self) -> None:
        self._waited, self._minded, self.has_failed_probe = 0, None, False

    def mind(self, servers: Sequence[Server]) -> Phase:
        """While none of them is in use. A queue is no outage. A load only stops the clock, or a
        server that dies as it loads would be waited for without end."""
        states, now = self._activity.servers, self._clock.monotonic()
        stages = {each.stage for each in states}
        if stages & {Stage.LOADING, Stage.QUEUED}:
            self._waited, self._minded = 0 if Stage.QUEUED in stages else self._waited, None
            return Phase.AWAITING_HEALTH if Stage.LOADING in stages else Phase.QUEUED
        last, self._minded = self._minded, now
        self._waited += 0 if last is None else now - last
        if last is None and not self._waited:
            logger.warning("Every server is away. Waiting up to %.0f s for one.", self._patience)
        elif self._waited > self._patience:
            details = [
                f"The run waited {self._patience:.0f} s for one (`server.outage_timeout`).",
                *(f"{each.replica or each.name}: {each.absence}" for each in states),
            ]
            if self.has_failed_probe or any(server.failed_probe for server in servers):
                self._brake.pull(DraftsetError("\n  ".join([StopCause.NO_SERVER, *details])))
            else:
                self._brake.pull(Stopped(StopCause.NO_SERVER, *details))
        return Phase.OUTAGE
