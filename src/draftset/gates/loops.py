"""Telling a reply that loops from one that is merely repetitive, by its tokens."""

import numpy as np

from draftset.records import TokenIds

_ANCHOR_TOKENS = 4
_ANCHOR_PLACES = (1.0, 0.75, 0.5, 0.25)
_PERIODS_TRIED = 6


def loops(ids: TokenIds, *, cut: bool) -> bool:
    """Looks for a stretch that repeats back to back around a few places in the reply."""
    if not cut:
        ids = ids[:-1]  # the stop token
    raw = ids.tobytes()
    for place in _ANCHOR_PLACES:
        at = int(len(ids) * place) - _ANCHOR_TOKENS
        if at < 1:
            continue
        # The wide anchor finds a long period even when its last few tokens recur within it.
        for width in {_ANCHOR_TOKENS, min(at, 32)}:
            for period in _periods(raw, at + _ANCHOR_TOKENS - width, width):
                start, end = _stretch(ids, at, period)
                if _is_loop(end - start, period, len(ids), runs_on=cut and end == len(ids)):
                    return True
    return False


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


def _is_loop(span: int, period: int, total: int, *, runs_on: bool) -> bool:
    repeats = span / period
    return (
        (repeats >= 2 and period >= 64)  # a whole passage, said again at once
        or (repeats >= 4 and span >= 1024)  # longer than any table of zeros
        or (repeats >= 4 and span >= 128 and runs_on)  # still going when it was cut
        or (repeats >= 4 and span >= 48 and span >= total * 0.7)
        or (repeats >= 8 and span >= total * 0.9)  # nothing else at all
    )
