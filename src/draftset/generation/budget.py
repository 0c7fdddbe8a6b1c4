"""Beginning just enough conversations to fill a dataset's `token_budget`.

A release takes conversations in their seeded order until the budget is full, and each one that is
begun is finished, so a reply's length never decides whether it is published. What is begun beyond
that point is paid for and not published, and what is begun late keeps the GPUs waiting.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass

from draftset.clock import Clock

_SLACK = 0.01  # of the budget. A large one is then hardly held back, and its GPUs do not wait.
_BINS_PER_DOUBLING = 8
_STALE = 0.02  # the share of those in flight that may begin or end before the next forecast


@dataclass(eq=False)
class Begun:
    started: float
    most_tokens: int


class Budget:
    def __init__(self, tokens: float, longest_reply: int, clock: Clock) -> None:
        self._tokens = tokens
        self._longest_reply = longest_reply
        self._clock = clock
        self._in_flight: dict[Begun, None] = {}
        self._done: Counter[int] = Counter()  # by the bin of the time that they took
        self._done_tokens: Counter[int] = Counter()
        self._made = self._longest = 0
        self._coming = 0.0  # the forecast for those in flight
        self._typical: float | None = None  # the forecast for one more
        self._changes, self._stale_at = 0, -math.inf
        self._has_ended = asyncio.Event()

    def begin(self, most_calls: int) -> Begun:
        begun = Begun(self._clock.monotonic(), most_calls * self._longest_reply)
        self._in_flight[begun] = None
        self._coming += self._typical or begun.most_tokens
        self._changes += 1
        return begun

    def end(self, begun: Begun, tokens: int) -> None:
        del self._in_flight[begun]
        took = _bin(self._clock.monotonic() - begun.started)
        self._done[took] += 1
        self._done_tokens[took] += tokens
        self._made += tokens
        self._longest = max(self._longest, tokens)
        self._changes += 1
        self._has_ended.set()

    async def has_room(self, stored_tokens: int) -> bool:
        """Waits while the conversations in flight are likely to fill it by themselves."""
        if self._tokens == math.inf:
            return True
        while (room := self._tokens - stored_tokens - self._made) > 0:
            now = self._clock.monotonic()
            if self._changes > _STALE * len(self._in_flight) or now > self._stale_at:
                self._forecast(now)
            if self._coming < room + self._tokens * _SLACK:
                return True
            self._has_ended.clear()
            await self._has_ended.wait()
        return False

    def conversations_to_begin(self, stored_tokens: int) -> int | None:
        """None while too few have finished to tell."""
        if not self._typical or not self._made or self._done.total() < 20:
            return None
        room = self._tokens - stored_tokens - self._made - self._coming
        return max(0, int(room / self._typical)) + 1

    def _forecast(self, now: float) -> None:
        """Short replies finish first, so the mean of the finished ones would begin far too many.
        Instead, each one in flight counts as the mean of those that have run longer than it has,
        which is Kaplan and Meier's estimate. One that has outlasted all may run to its limit."""
        slowest = max(self._done, default=0)
        ages: Counter[int] = Counter()
        coming, count = 0.0, 0
        for each in self._in_flight:
            if (age := _bin(now - each.started)) < slowest:
                ages[age] += 1
            else:
                coming, count = coming + each.most_tokens, count + 1
        # One more stands for a long kind of conversation that has not come up yet.
        tokens, count = coming + max(self._longest_reply, self._longest), count + 1
        for age in sorted(ages.keys() | self._done.keys(), reverse=True):
            expected = ages[age] * tokens / count
            coming += expected
            tokens += expected + self._done_tokens[age]
            count += ages[age] + self._done[age]
        self._coming, self._typical = coming, tokens / count if self._done else None
        self._changes, self._stale_at = 0, now + self._clock.tick


def _bin(seconds: float) -> int:
    return int(math.log2(1 + seconds * 1000) * _BINS_PER_DOUBLING)
