"""How far each dataset has come in a live run."""

import time
from collections import deque

from pydantic import BaseModel

_WINDOW_SECONDS = 120


class Progress(BaseModel):
    """`total` and `done` count this run's conversations, once per sample."""

    total: int
    done: int = 0
    in_flight: int = 0
    replies: int = 0
    rejected: int = 0
    tokens: int = 0
    tokens_per_second: float = 0
    seconds_left: float | None = None
    tripped: bool = False


class Speedometer:
    """Fills in a dataset's rates, over the last two minutes or, if longer, its last 20 replies."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._samples = deque([(time.monotonic(), progress.model_copy())])

    def update(self) -> None:
        now, progress = time.monotonic(), self._progress
        if progress.tripped or progress.done >= progress.total:
            progress.seconds_left = None
            return
        self._samples.append((now, progress.model_copy()))
        while (
            now - self._samples[1][0] > _WINDOW_SECONDS
            and progress.done - self._samples[1][1].done >= 20
        ):
            self._samples.popleft()
        then, before = self._samples[0]
        progress.tokens_per_second = (progress.tokens - before.tokens) / (now - then)
        if done := progress.done - before.done:
            progress.seconds_left = (progress.total - progress.done) * (now - then) / done
