"""Telling a reply that loops from one that is merely repetitive."""

import re
from collections.abc import Callable

import numpy as np

from draftset.records import TokenIds

_ANCHOR_TOKENS = 4
_WIDE_ANCHOR = 32
_ANCHOR_PLACES = (1.0, 0.75, 0.5, 0.25)
_PERIODS_TRIED = 6
_PASSAGE_CHARS = 200
_LARGEST_FIGURE = 4096  # tokens
_STUCK_TOKENS = 1024
_LETTERS = re.compile(r"[^\W\d_]+")


def loops(ids: TokenIds, text: str = "", *, cut: bool) -> bool:
    """Looks for a stretch that repeats back to back around a few places in the reply."""
    if not cut:
        ids = ids[:-1]  # the stop token
    raw = ids.tobytes()
    for place in _ANCHOR_PLACES:
        at = int(len(ids) * place) - _ANCHOR_TOKENS
        if at < 1:
            continue
        periods, width = _periods(raw, at, _ANCHOR_TOKENS), min(at, _WIDE_ANCHOR)
        # The wide anchor finds a long period even when its last few tokens recur within it.
        # Short of the limit, the narrow one has found every period that a wider one could.
        if len(periods) == _PERIODS_TRIED or width < _ANCHOR_TOKENS:
            periods += _periods(raw, at + _ANCHOR_TOKENS - width, width)
        for period in periods:
            start, end = _stretch(ids, at, period)
            span = end - start
            if cut and end == len(ids) and _runs_away(span, period, len(ids)):
                return True
            if _is_excessive(span, period, len(ids)) and not _is_figure(span, text):
                return True
    return False


def is_stuck(ids: TokenIds, decode: Callable[[TokenIds], str]) -> bool:
    """Whether a reply that is still growing has repeated itself for longer than a sound one may,
    so that it is not worth going on with. `loops` then rejects it."""
    if len(ids) < _STUCK_TOKENS:
        return False
    for period in _periods(ids.tobytes(), len(ids) - _WIDE_ANCHOR, _WIDE_ANCHOR):
        start, end = _stretch(ids, len(ids) - _ANCHOR_TOKENS, period)
        repeats = 3 if period >= 512 else 5
        if end == len(ids) and end - start >= max(_STUCK_TOKENS, repeats * period):
            return not _is_figure(end - start, decode(ids[start:]))
    return False


def is_said_twice(answer: str) -> bool:
    """The blank line between the copies keeps their tokens from repeating back to back."""
    again = answer.find(answer[:_PASSAGE_CHARS], 1)  # in a grid, that is the very next row
    return again >= _PASSAGE_CHARS and answer[:again].strip() == answer[again:].strip()


def _periods(raw: bytes, at: int, width: int) -> list[int]:
    """Distances back to earlier copies of the `width` tokens at `at`."""
    anchor, end = raw[at * 4 : (at + width) * 4], (at + width) * 4 - 1
    periods: list[int] = []
    while len(periods) < _PERIODS_TRIED and (found := raw.rfind(anchor, 0, end)) >= 0:
        if found % 4 == 0:
            periods.append(at - found // 4)
        end = found + len(anchor) - 1
    return periods


def _stretch(ids: TokenIds, at: int, period: int) -> tuple[int, int]:
    """The longest range around `at` in which every token equals the one a period earlier."""
    breaks = np.flatnonzero(ids[period:] != ids[:-period]) + period
    after = int(np.searchsorted(breaks, at))
    start = int(breaks[after - 1]) + 1 - period if after else 0
    return start, int(breaks[after]) if after < len(breaks) else len(ids)


def _runs_away(span: int, period: int, total: int) -> bool:
    """For a stretch that was still repeating when the reply was cut."""
    repeats = span / period
    return (
        (repeats >= 2 and period >= 64)
        or (repeats >= 4 and span >= 128)
        or (repeats >= 4 and span >= 48 and span >= total * 0.7)
        or (repeats >= 8 and span >= total * 0.9)
    )


def _is_excessive(span: int, period: int, total: int) -> bool:
    """For a stretch that the model ended by itself, as it ends a chorus."""
    repeats = span / period
    return (
        (repeats >= 2 and period >= 512)  # pages, said again at once
        or (repeats >= 5 and period >= 64)  # a passage, more often than a chorus
        or (repeats >= 5 and span >= 1024)
        or (repeats >= 12 and span >= 48 and span >= total * 0.7)
        or (repeats >= 8 and period <= 4 and span >= total * 0.9)  # nothing else at all
    )


def _is_figure(span: int, text: str) -> bool:
    """Whether the text has a grid, a table or a number that accounts for `span` tokens: a run
    without letters, of digits or of several lines. A token is at least one byte."""
    runs = (run for run in _LETTERS.split(text) if len(run.encode()) >= span * 0.9)
    return span < _LARGEST_FIGURE and any(re.search(r"[\d\n]", run.strip()) for run in runs)
