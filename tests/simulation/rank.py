"""One data-parallel rank: slots, a KV cache that fills, and steps that slow with the batch."""

import asyncio
import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field

STEP_SECONDS = 0.8  # alone: 80 real tokens a second. A full batch takes twice as long.
_FULL = 0.97  # of the cache


@dataclass(eq=False)
class _Job:
    prompt: int
    marks: deque[int]  # the token counts at which it reports; the last is its end
    reached: asyncio.Queue = field(default_factory=asyncio.Queue)
    began: float | None = None  # the rank's step count when it got a slot


class Rank:
    def __init__(self, slots, cache_tokens, slowness):
        self.slots = slots
        self.running = set()
        self.waiting = deque()
        self.made_tokens = 0.0
        self._used_seconds = 0.0
        self._cache_tokens = cache_tokens
        self._slowness = slowness
        self._steps = self._stepped_at = 0.0
        self._cache_at_step_zero = 0.0
        self._endings = []
        self._order = itertools.count()
        self._timer = None

    @property
    def cache_use(self):
        self._catch_up()
        used = self._cache_at_step_zero + self._steps * len(self.running)
        return min(1.0, max(0.0, used / self._cache_tokens))

    @property
    def used_seconds(self):
        """Each second counts by the share of its room in use, in slots or in the cache."""
        self._catch_up()
        return self._used_seconds

    async def run(self, prompt, marks, deadline=None):
        """Yields each mark as it is reached."""
        job = _Job(prompt, deque(marks))
        self.waiting.append(job)
        self._schedule()
        try:
            for _ in marks:
                async with asyncio.timeout_at(deadline):
                    mark = await job.reached.get()
                if isinstance(mark, Exception):
                    raise mark
                yield mark
        finally:
            if job.began is None:
                self.waiting.remove(job)
            self._free(job)
            self._schedule()

    def seconds_when_full(self, steps):
        return steps * STEP_SECONDS * self._slowness * 2

    def fail_all(self, error):
        for job in (*(each for *_, each in sorted(self._endings)), *self.waiting):
            job.reached.put_nowait(error)

    @property
    def _step_seconds(self):
        return STEP_SECONDS * self._slowness * (1 + len(self.running) / self.slots)

    def _catch_up(self):
        now = asyncio.get_running_loop().time()
        steps = (now - self._stepped_at) / self._step_seconds if self.running else 0
        cached = self._cache_at_step_zero + (self._steps + steps / 2) * len(self.running)
        in_use = max(len(self.running) / self.slots, cached / self._cache_tokens / _FULL)
        self._used_seconds += min(1, in_use) * (now - self._stepped_at) if self.running else 0
        self._steps += steps
        self.made_tokens += steps * len(self.running)
        self._stepped_at = now

    def _free(self, job):
        self._catch_up()
        if job in self.running:
            self.running.remove(job)
            self._cache_at_step_zero -= job.prompt - job.began

    def _expect(self, job):
        heapq.heappush(self._endings, (job.began + job.marks[0], next(self._order), job))

    def _schedule(self):
        self._catch_up()
        while self._endings and (
            self._endings[0][0] <= self._steps + 1e-4 or self._endings[0][2] not in self.running
        ):
            *_, job = heapq.heappop(self._endings)
            if job in self.running:
                job.reached.put_nowait(job.marks.popleft())
                self._expect(job) if job.marks else self._free(job)
        while self.waiting and len(self.running) < self.slots and self.cache_use < _FULL:
            job = self.waiting.popleft()
            job.began = self._steps
            self.running.add(job)
            self._cache_at_step_zero += job.prompt - job.began
            self._expect(job)
        if self._timer:
            self._timer.cancel()
        if self._endings:
            seconds = (self._endings[0][0] - self._steps) * self._step_seconds
            self._timer = asyncio.get_running_loop().call_later(seconds, self._schedule)
