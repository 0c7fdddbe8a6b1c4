"""How many replicas the work that is left can use, and when one needs its successor."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from draftset.clock import Clock
from draftset.generation.fleet import Fleet
from draftset.generation.progress import Demand, Stage
from draftset.generation.replicas.life import Life

_WORTH_A_LOAD = 1.5  # calls for each seat that there is
_USUAL_LOAD_SECONDS = 600  # until one has been seen
_SLACK_SECONDS = 60
_USE_FIRST = [Stage.IN_USE, Stage.AWAY, Stage.LOADING, Stage.QUEUED]


class Size(NamedTuple):
    spare: list[Life]
    missing: int


class Sizing:
    def __init__(self, most: int, fleet: Fleet, stop_at: float, clock: Clock) -> None:
        """Nothing is asked for that would still be loading at `stop_at`."""
        self.seats = 0.0  # of a typical replica; 0 while that is not known
        self._most = most
        self._fleet = fleet
        self._stop_at = stop_at
        self._clock = clock
        self._loads: deque[float] = deque(maxlen=8)
        self._waits: deque[float] = deque(maxlen=8)

    def saw_ready(self, life: Life) -> None:
        """One that was found running tells nothing."""
        since = life.replica.since
        if since is not None and not _was_found(life):
            self._loads.append(self._clock.now() - since)
            self._waits.append(max(0, since - life.asked))

    def came_too_late(self, life: Life) -> bool:
        is_new = bool(life.server and life.server.was_admitted and not life.has_served)
        return is_new and self.must_leave(life) and not _was_found(life)

    def went_too_soon(self, life: Life) -> bool:
        """Its time was up before its requests gave a token."""
        is_in_vain = bool(life.had_requests and life.server and not life.server.tokens)
        return is_in_vain and self.must_leave(life) and not _was_found(life)

    def needs_successor(self, life: Life, demand: Demand) -> bool:
        """The shortest recent wait is allowed for: one that starts early holds extra GPUs."""
        load = max(self._loads, default=_USUAL_LOAD_SECONDS)
        lead = min(self._waits, default=0) + 1.25 * load + _SLACK_SECONDS
        if self._is_too_late(life.replica.until):
            return False
        return self._is_ending(life, lead, at_most=1 / 2) and self._left(life) < demand.seconds

    def must_leave(self, life: Life) -> bool:
        """In time for each reply's next chunk or, where replies cannot move, for most to end."""
        seconds = 3 * self._clock.chunk
        if life.server and not life.server.takes_ids:
            seconds += 3 * life.server.capacity.typical_seconds
        return self._is_ending(life, seconds, at_most=1 / 4)

    def size(self, lives: Sequence[Life], demand: Demand) -> Size:
        fleet, ours = self._fleet, {life.server for life in lives}
        staying = sorted((each for each in lives if not each.is_leaving), key=_rank)
        seats = {e: fleet.limit(e.server) for e in staying if e.server and e.stage is Stage.IN_USE}
        self.seats = mean([each for each in seats.values() if each] or [self.seats])
        calls = max(1, demand.calls) if self.seats else math.inf
        now = lasting = float(sum(fleet.limit(s) for s in fleet.present if s not in ours))
        spare, count = [], 0
        for life in staying:
            is_enough = (now if life in seats else lasting) >= calls
            is_extra = count >= self._most and not life.has_successor
            if (is_enough or is_extra) and not life.replica.is_kept:
                spare.append(life)
                continue
            now += seats.get(life, 0)
            if not life.has_successor:
                lasting += seats.get(life, 0 if life.is_stuck else self.seats)
                count += 1
        useful = (calls - lasting) / (self.seats or 1) if calls > _WORTH_A_LOAD * lasting else 0
        missing = 0 if self._is_too_late(self._clock.now()) else min(self._most - count, useful)
        return Size(spare, max(0, math.ceil(missing)))

    def _is_too_late(self, moment: float) -> bool:
        return moment + min(self._loads, default=0) > self._stop_at

    def _left(self, life: Life) -> float:
        return life.replica.until - self._clock.now()

    def _is_ending(self, life: Life, seconds: float, at_most: float) -> bool:
        """`at_most` is a share of its time limit, which may be short beside a load."""
        since, until = life.replica.since, life.replica.until
        if since is None or until == math.inf:
            return False
        return self._left(life) <= min(seconds, at_most * (until - since))


def _was_found(life: Life) -> bool:
    return (life.replica.since or math.inf) <= life.asked - _SLACK_SECONDS


def _rank(life: Life) -> tuple[bool, int, bool, int, float]:
    """Those to keep come first. The fullest have the most replies that would have to move."""
    stage = _USE_FIRST.index(life.stage)
    return not life.replica.is_kept, stage, life.has_successor, -life.seated, life.asked
