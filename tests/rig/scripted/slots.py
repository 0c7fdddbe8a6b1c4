"""A server's capacity: so many requests run at once, and the rest wait their turn."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from tests.rig.scripted.prompts import Refusal


@dataclass(eq=False)
class Job:
    rid: str
    seconds: float
    cache_tokens: int
    started: float | None = None
    timer: asyncio.TimerHandle | None = None
    # True once it has run its time; false if aborted.
    completed: asyncio.Future = field(default_factory=asyncio.Future)
    has_started: asyncio.Event = field(default_factory=asyncio.Event)  # or never will

    async def reaches(self, seconds):
        """Waits until it has run for so long. False if it is aborted first."""
        await self.has_started.wait()
        if self.started and (left := self.started + seconds - time.time()) > 0:
            await asyncio.wait([self.completed], timeout=left)
        return not self.completed.done() or self.completed.result()

    def end(self, completed):
        self.has_started.set()
        if not self.completed.done():
            self.completed.set_result(completed)


class Slots:
    def __init__(self, size):
        self.size = size
        self.running = set()
        self.waiting = {}  # ordered, and quick to leave from the middle
        self.forget()

    def forget(self):
        self.busy_seconds = 0.0
        self.peak_in_flight = self.peak_waiting = 0

    @property
    def in_flight(self):
        return len(self.running) + len(self.waiting)

    async def run(self, job, max_queue, meanwhile):
        full = len(self.running) >= self.size
        if full and max_queue is not None and len(self.waiting) >= max_queue:
            raise Refusal(503, "The request queue is full.")
        self.waiting[job] = None
        self.admit()
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        self.peak_waiting = max(self.peak_waiting, len(self.waiting))
        try:
            await meanwhile()
            return await job.completed
        finally:
            self._release(job)

    def abort(self, prefix):
        """As in SGLang, the id must be in flight, and every id that begins with it goes too."""
        jobs = [*self.waiting, *self.running]
        if prefix and all(job.rid != prefix for job in jobs):
            return False
        for job in jobs:
            if job.rid.startswith(prefix):
                self.waiting.pop(job, None)
                job.end(completed=False)
        return True

    def admit(self):
        while self.waiting and len(self.running) < self.size:
            job = next(iter(self.waiting))
            del self.waiting[job]
            self.running.add(job)
            job.started = time.time()
            job.has_started.set()
            if job.seconds < math.inf:
                job.timer = asyncio.get_running_loop().call_later(job.seconds, job.end, True)

    def _release(self, job):
        self.waiting.pop(job, None)
        if job.timer:
            job.timer.cancel()
        if job in self.running:
            self.running.remove(job)
            self.busy_seconds += time.time() - job.started
        self.admit()
