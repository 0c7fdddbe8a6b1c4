"""Near the end, whether a slow server would hold the run up with one more reply."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate


class Paces:
    def __init__(self, servers: Iterable[tuple[float, int]]) -> None:
        """Each server's seconds per token and its seats. A pace of 0 is not known yet."""
        known = sorted(each for each in servers if each[0])
        self._paces = [pace for pace, _ in known]
        self._rates = [0.0, *accumulate(seats / pace for pace, seats in known)]

    def would_finish_last(self, pace: float, backlog: int) -> bool:
        """Whether much faster servers would be through all that is left before a reply at this
        pace ends."""
        faster = bisect_left(self._paces, pace / 2)
        rate = self._rates[faster]
        return rate > 0 and backlog / rate + self._paces[faster - 1] < pace
