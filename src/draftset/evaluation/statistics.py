"""Intervals and tests for ratios of sums. Each element of an array is one conversation's sum,
because a conversation's calls resemble each other and are no independent draws."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Interval: TypeAlias = tuple[float, float]
K = TypeVar("K")

_ALPHA = 0.05
_RESAMPLES = 2000
_SWAPS = 10_000  # so that one of a hundred slices can still stand out
_CELLS = 2_000_000  # of a batch of draws
_STUDENT = {2: 12.71, 3: 4.30, 4: 3.18}  # so few have too few resamples to learn this from
_TINY = 1e-9


class Ratio(NamedTuple):
    above: Array
    below: Array

    @property
    def value(self) -> float:
        return float(self.above.sum() / self.below.sum())

    def drawn(self, weights: Array) -> tuple[Array, Array]:
        """For each row of weights, the ratio and how far each conversation pulls it."""
        totals = weights @ self.below
        values = weights @ self.above / totals
        return values, (self.above - values[:, None] * self.below) / totals[:, None]


def interval(ratio: Ratio, seed: int, less: Ratio | None = None) -> Interval | None:
    """95%, of a ratio or of its difference from another on the same conversations.

    It is a studentized bootstrap: plain percentiles are too narrow for a small slice."""
    count = len(ratio.above)
    if count < 2:
        return None

    def estimates(weights: Array) -> tuple[Array, Array]:
        values, pulls = ratio.drawn(weights)
        if less is not None:
            others, other_pulls = less.drawn(weights)
            values, pulls = values - others, pulls - other_pulls
        return values, np.sqrt((weights * pulls**2).sum(axis=1) * count / (count - 1))

    (value,), (error,) = estimates(np.ones((1, count)))
    random, strays = _generator(seed), []
    for rows in _batches(_RESAMPLES, count):
        weights = random.multinomial(count, np.full(count, 1 / count), rows)
        values, errors = estimates(weights.astype(float))
        strays += list(abs(values - value)[errors > _TINY] / errors[errors > _TINY])
    reach = _STUDENT.get(count) or (np.quantile(strays, 1 - _ALPHA) if strays else 0)
    return float(value - reach * error), float(value + reach * error)


def p_value(first: Ratio, second: Ratio, seed: int) -> float:
    """How often the two would differ this much if it were chance which server gave which of a
    conversation's replies. It holds for a slice of any size."""
    count, seen = len(first.above), abs(second.value - first.value)
    above, below = second.above - first.above, second.below - first.below
    random, as_far = _generator(seed), 0
    for rows in _batches(_SWAPS, count):
        swapped = random.integers(0, 2, (rows, count), np.uint8)
        up, down = swapped @ above, swapped @ below
        one = (first.above.sum() + up) / (first.below.sum() + down)
        other = (second.above.sum() - up) / (second.below.sum() - down)
        as_far += int((abs(other - one) >= seen - _TINY).sum())
    return (as_far + 1) / (_SWAPS + 1)


def real_ones(p_values: Mapping[K, float]) -> set[K]:
    """Holm's method: the chance that any of them is a false alarm is at most 5%."""
    real: set[K] = set()
    for key in sorted(p_values, key=p_values.__getitem__):
        if p_values[key] > _ALPHA / (len(p_values) - len(real)):
            break
        real.add(key)
    return real


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(abs(seed))


def _batches(draws: int, width: int) -> Iterator[int]:
    step = max(1, _CELLS // width)
    return (min(step, draws - done) for done in range(0, draws, step))
