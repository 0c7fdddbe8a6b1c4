"""How many requests one server should have in flight: enough that no slot idles, and little more.

A longer queue would cost nothing at first, but it ties work to one server, ages requests towards
their timeout, and crowds out other users.
"""

import math

from draftset.clock import REAL_TIME, Clock
from draftset.servers.info import Load

FIRST_GUESS = 256  # for a server that reports nothing
_MOST_AT_FIRST = 512  # SGLang reports thousands where its KV cache holds far fewer long replies
_MOST = 4096
_MOST_BEHIND_A_ROUTER = 65536
_DEVIATIONS = 4
_USUAL_WORKERS = 4
_READINGS = 3  # in a row, to be believed
_CALM_SECONDS = 5
_REPLIES_PER_SEAT = 16  # or stray refusals, which never leave a calm, would wear it down to one


class Capacity:
    def __init__(self, reported: int, clock: Clock = REAL_TIME, stated: int | None = None) -> None:
        """`stated` is the recipe's word, which goes before the server's."""
        self.slots = stated or min(reported, _MOST_AT_FIRST) or FIRST_GUESS
        self.pace = 0.0  # seconds per token, smoothed
        self.typical_seconds = 0.0
        self._clock = clock
        self._reported = reported
        self._stated = stated
        self._queues = 1
        self._hides_load = False
        self._readings_against = 0
        self._fullest = Load(0, 0, 0)
        self._typical_tokens = 0.0
        self._typical_company = 0.0
        self._best_pace = math.inf
        self._sees_load = False
        self._long_queues = 0
        self._was_full = False
        self._replies = 0
        self._refused_at = -math.inf
        self._floor = 1

    @property
    def headroom(self) -> int:
        """Requests that wait on the server, so that a freed slot is refilled without us. Requests
        fall unevenly on several queues, and so many more keep the shortest from running dry."""
        unevenness = int(_DEVIATIONS * math.sqrt(self.slots * (self._queues - 1)))
        return max(2, self.slots // 16, min(unevenness, self.slots)) if self._is_calm else 0

    @property
    def known_slots(self) -> int:
        """How many requests it runs at once. 0 if it has neither said so nor been seen full."""
        if self._fullest.waiting:
            return min(self._fullest.running, self.slots)
        return self.slots if self._stated or self._reported else 0

    @property
    def is_in_doubt(self) -> bool:
        """Whether the next readings of its load may bear out the last, and change its slots."""
        return bool(self._long_queues or self._readings_against)

    def pace_with(self, in_flight: int) -> float:
        """For a request sent now. A queue that slowed earlier ones may since have drained."""
        if in_flight >= self._typical_company:
            return self.pace
        return max(self._best_pace, self.pace * in_flight / self._typical_company)

    def saw_load(self, told: Load | None, in_flight: int, seen: Load | None = None) -> None:
        """`seen` is what our own streams show. It counts where a router tells no load, or only
        that of one worker."""
        if seen:
            self._compare(told, seen)
        if seen and self._hides_load:
            workers = round(self.slots / self._reported) if self._reported else _USUAL_WORKERS
            self._follow(seen._replace(queues=max(2, workers)), in_flight)
        elif told:
            self._follow(told, in_flight)

    def _compare(self, told: Load | None, seen: Load) -> None:
        ours = seen.running + seen.waiting
        is_short = told is None or ours > 1.5 * (told.running + told.waiting) + 2
        self._readings_against = self._readings_against + 1 if is_short != self._hides_load else 0
        if self._readings_against == _READINGS:
            self._hides_load, self._readings_against = is_short, 0

    def _follow(self, load: Load, in_flight: int) -> None:
        self._sees_load, self._queues = True, load.queues
        self._fullest = max(self._fullest, load)
        is_long = load.waiting > 2 * self.headroom and load.running > 0
        # A burst of prefills also makes a queue, so it has to last.
        self._long_queues = self._long_queues + 1 if is_long else 0
        if self._long_queues >= _READINGS or (load.waiting and load.cache_use > 0.95):
            self.slots = max(1, min(self.slots, max(load.running, self.slots // 2)))
            self._was_full = True
        elif self._is_calm and not load.waiting and load.cache_use < 0.9:
            if not self._was_full:
                self._grow(in_flight, by=self.slots // 2 + 1)
            elif in_flight > self.slots:  # even the headroom is running
                self._grow(in_flight, by=self.slots // 8 + 1)
        elif self._is_calm:
            self.slots = max(self.slots, min(load.running, in_flight, self._most))

    def saw_reply(self, seconds: float, tokens: int, company: int, in_flight: int) -> None:
        """`company` is how many were in flight when its request was sent."""
        weight = 0.05 if self.pace else 1.0
        self.typical_seconds += weight * (seconds - self.typical_seconds)
        self._typical_tokens += weight * (tokens - self._typical_tokens)
        self._typical_company += weight * (company - self._typical_company)
        self.pace = self.typical_seconds / self._typical_tokens
        self._best_pace = min(self._best_pace, self.pace)
        self._replies += 1
        if self._is_calm:
            # With no load to read, a queue shows only as replies getting slower.
            if not self._sees_load and self.pace < 1.5 * self._best_pace:
                self._grow(in_flight, by=1)
        elif self._replies % _REPLIES_PER_SEAT == 0:
            self._grow(in_flight, by=1)

    def saw_refusal(self, in_flight: int) -> None:
        """One seat less for each, which leaves as many as the server took. A second of nothing
        but refusals still leaves an eighth."""
        if self._clock.monotonic() - self._refused_at > 1:
            self._refused_at, self._floor = self._clock.monotonic(), max(1, self.slots // 8)
        self.slots = min(self.slots, max(self._floor, min(self.slots, in_flight) - 1))

    @property
    def _most(self) -> int:
        return self._stated or (
            _MOST_BEHIND_A_ROUTER if self._hides_load else self._reported or _MOST
        )

    @property
    def _is_calm(self) -> bool:
        return self._clock.monotonic() - self._refused_at > _CALM_SECONDS

    def _grow(self, in_flight: int, by: int) -> None:
        if in_flight >= self.slots:
            self.slots = min(self._most, self.slots + by)
