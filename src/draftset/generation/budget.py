"""Beginning just enough conversations to fill a dataset's `token_budget`.

A release takes conversations in their seeded order until the budget is full, and each one that is
begun is finished, so a reply's length never decides whether it is published. What is begun beyond
that point is paid for and not published, and what is begun late keeps the GPUs waiting.
"""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from draftset.clock import Clock

_TOLERABLE = 0.01  # of the budget, beyond it. A large one then needs no margin.
_DEVIATIONS = 2
_BINS_PER_DOUBLING = 8
_ENOUGH_TO_TELL = 20  # finished conversations
_STALE = 0.02  # the share of those in flight that may begin or end before the next forecast


@dataclass(eq=False)
class Begun:
    started: float
    most_tokens: int


class _Forecast(NamedTuple):
    """In tokens."""

    coming: float  # of the conversations in flight
    typical: float  # of one more
    variance: float = 0  # of `coming`
    variance_of_one: float = 0


class Budget:
    def __init__(self, tokens: float, longest_reply: int, clock: Clock) -> None:
        self._tokens = tokens
        self._longest_reply = longest_reply
        self._clock = clock
        self._in_flight: dict[Begun, None] = {}
        self._done: Counter[int] = Counter()  # by the bin of the time that they took
        self._done_tokens: Counter[int] = Counter()
        self._done_squares: Counter[int] = Counter()
        self._made = self._longest = 0
        self._cautious = self._likely = _Forecast(0, 0)
        self._added = 0.0  # to the cautious forecast, by those that have begun since
        self._changes, self._stale_at = 0, -math.inf
        self._has_ended = asyncio.Event()

    def begin(self, most_calls: int) -> Begun:
        begun = Begun(self._clock.monotonic(), most_calls * self._longest_reply)
        self._in_flight[begun] = None
        self._added += self._cautious.typical if self._done else begun.most_tokens
        self._changes += 1
        return begun

    def end(self, begun: Begun, tokens: int) -> None:
        del self._in_flight[begun]
        took = _bin(self._clock.monotonic() - begun.started)
        self._done[took] += 1
        self._done_tokens[took] += tokens
        self._done_squares[took] += tokens**2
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
            if self._cautious.coming + self._added + self._margin < room:
                return True
            self._has_ended.clear()
            await self._has_ended.wait()
        return False

    def conversations_to_begin(self, stored_tokens: int) -> int | None:
        """None while too few have finished to tell. It is not cautious, since replicas that look
        spare are given back."""
        if not self._likely.typical or self._done.total() < _ENOUGH_TO_TELL:
            return None
        room = self._tokens - stored_tokens - self._made - self._likely.coming - self._added
        return max(0, int(room / self._likely.typical)) + 1

    @property
    def _margin(self) -> float:
        """For bad luck, as far as that would cost more than is tolerable."""
        forecast = self._cautious
        deviation = math.sqrt(forecast.variance + self._changes * forecast.variance_of_one)
        return max(0, _DEVIATIONS * deviation - _TOLERABLE * self._tokens)

    def _forecast(self, now: float) -> None:
        slowest = max(self._done, default=0)
        ages: Counter[int] = Counter()
        outlasting = most = 0
        for each in self._in_flight:
            if (age := _bin(now - each.started)) < slowest:
                ages[age] += 1
            else:
                outlasting, most = outlasting + 1, most + each.most_tokens
        # To be cautious, one that has outlasted all that finished runs to its limit, and there is
        # a long kind of conversation that has not come up yet.
        self._cautious = self._by_age(ages, outlasting, most, self._longest_reply)
        self._likely = self._by_age(ages, outlasting, outlasting * self._longest, 0)
        self._added, self._changes, self._stale_at = 0, 0, now + self._clock.tick

    def _by_age(self, ages: Counter[int], outlasting: int, theirs: int, unseen: int) -> _Forecast:
        """Short replies finish first, so the mean of the finished ones would begin far too many.
        Instead, each one in flight counts as the mean of those that have run longer than it has,
        which is Kaplan and Meier's estimate. `theirs` are the tokens of the `outlasting` ones."""
        coming = float(theirs)
        tokens, count = coming + max(unseen, self._longest), outlasting + 1
        squares, variance = tokens**2 / count, 0.0
        for age in sorted(ages.keys() | self._done.keys(), reverse=True):
            expected = ages[age] * tokens / count
            coming += expected
            variance += ages[age] * (squares / count - (tokens / count) ** 2)
            squares += ages[age] * squares / count + self._done_squares[age]
            tokens += expected + self._done_tokens[age]
            count += ages[age] + self._done[age]
        of_one = squares / count - (tokens / count) ** 2
        return _Forecast(coming, tokens / count, max(0, variance), max(0, of_one))


def _bin(seconds: float) -> int:
    return int(math.log2(1 + seconds * 1000) * _BINS_PER_DOUBLING)
