"""A dataset's acceptance figures, with each draft's kept apart.

A name is not enough to tell drafts apart: vLLM gives none, and a new draft is often copied over the
old one. So one name's replies are also parted at a run from which on they clearly accept otherwise.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from draftset.gates.account import LENGTH_BINS, Acceptance
from draftset.store.attempts import AttemptHead

_STANDARD_ERRORS = 4  # more than the usual two, because the best of many partings is tested
_LEAST_CHANGE = 0.03  # a large dataset would show even a change of kernels
_STEP_VARIANCE = 2  # of the tokens that one step gives, roughly
_DAY = 86400


class _Run:
    def __init__(self) -> None:
        self.by_context: dict[int, Counter[str]] = defaultdict(Counter)
        self.sums = [0] * 6

    def add(self, context: int, tokens: int, steps: int) -> None:
        self.by_context[context].update(replies=1, tokens=tokens, verify_steps=steps)
        for place, term in enumerate((1, tokens, steps, tokens**2, tokens * steps, steps**2)):
            self.sums[place] += term


class AcceptanceTally:
    def __init__(self) -> None:
        self._runs: dict[str, dict[float, _Run]] = defaultdict(lambda: defaultdict(_Run))

    def add(self, attempt: AttemptHead) -> None:
        if attempt.verify_steps:
            began = attempt.round or attempt.created // _DAY * _DAY  # format 1 has no rounds
            context = bisect_left(LENGTH_BINS, attempt.prompt_tokens + attempt.output_tokens)
            self._runs[attempt.draft][began].add(
                context, attempt.output_tokens, attempt.verify_steps
            )

    def figures(self) -> list[Acceptance]:
        """The draft that was used last comes last."""
        periods = [
            (period[-1], draft, period)
            for draft, runs in self._runs.items()
            for period in _periods(sorted(runs), runs)
        ]
        return [
            figure
            for _, draft, period in sorted(periods)
            for figure in _figures(draft, period[0], [self._runs[draft][run] for run in period])
        ]


def _figures(draft: str, began: float, runs: list[_Run]) -> list[Acceptance]:
    by_context: dict[int, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for context, counts in run.by_context.items():
            by_context[context] += counts
    bounds, since = [*LENGTH_BINS, None], datetime.fromtimestamp(began, UTC)
    return [
        Acceptance(draft=draft, since=since, context_up_to=bounds[context], **counts)
        for context, counts in sorted(by_context.items())
    ]


def _periods(starts: list[float], runs: dict[float, _Run]) -> list[list[float]]:
    """Parts the runs where the two sides differ most, and each side again."""
    so_far = np.cumsum([runs[start].sums for start in starts], axis=0, dtype=float)
    gaps = [_gap(before, so_far[-1] - before) for before in so_far[:-1]]
    if max(gaps, default=0) < _STANDARD_ERRORS:
        return [starts]
    cut = int(np.argmax(gaps)) + 1
    return _periods(starts[:cut], runs) + _periods(starts[cut:], runs)


def _gap(*sides: NDArray[np.float64]) -> float:
    """Between two pooled acceptance lengths, in standard errors."""
    replies, tokens, steps, tokens_squared, product, steps_squared = np.transpose(sides)
    lengths = tokens / steps
    if replies.sum() < 10 or abs(lengths[1] / lengths[0] - 1) < _LEAST_CHANGE:
        return 0
    # A reply weighs by its steps, so a side of a few long replies is less sure than its count says.
    residuals = tokens_squared - 2 * lengths * product + lengths**2 * steps_squared
    spread = max(residuals.sum() / steps_squared.sum(), 1e-9)
    error = math.sqrt((spread * steps_squared / steps**2 + _STEP_VARIANCE / steps).sum())
    return float(abs(lengths[1] - lengths[0]) / error)
