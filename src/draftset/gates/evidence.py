"""Whether rejects are more than chance would give. Evidence is a log-likelihood ratio: chance alone
reaches E less often than once in e to the power of E."""

import math
from collections.abc import Iterator
from typing import NamedTuple

_SIZES = sorted({round(1.15**power) for power in range(7, 110)})  # 3, 4, 5, 6, 7, 8, 9, 11, 12 ...


class Stretch(NamedTuple):
    """Calls in sending order, from one reject to another. Those still in flight count as sound,
    so it cannot matter that errors finish first and loops last."""

    first: int
    last: int
    rejects: int

    @property
    def calls(self) -> int:
        return self.last - self.first + 1

    def evidence(self, rate: float) -> float:
        return evidence(self.rejects - 1, self.calls - 1, rate)  # the first is there by design


def evidence(count: int, total: int, rate: float) -> float:
    """That the true share is above `rate`."""
    if count <= rate * total:
        return 0
    if rate <= 0:
        return math.inf
    return _term(count, total * rate) + _term(total - count, total * (1 - rate))


def contrast(count: int, total: int, other_count: int, other_total: int) -> float:
    """That the first true share is above the other."""
    pooled = (count + other_count) / (total + other_total)
    if count <= pooled * total:
        return 0
    sound = other_total - other_count
    return evidence(count, total, pooled) + evidence(sound, other_total, 1 - pooled)


def stretches(places: list[int], around: int) -> Iterator[Stretch]:
    """Of every scale, around one of the rejects at these sorted places."""
    for size in _SIZES:
        size = min(size, len(places))
        for start in (around - size + 1, around - size // 2, around):
            start = max(0, min(start, len(places) - size))
            yield Stretch(places[start], places[start + size - 1], size)
        if size == len(places):
            return


def _term(seen: int, expected: float) -> float:
    return seen * math.log(seen / expected) if seen else 0
