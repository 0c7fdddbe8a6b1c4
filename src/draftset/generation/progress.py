"""What a live run is doing, and how far each dataset has come."""

from collections import deque
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel

from draftset.wording import duration

PROGRESS_LOG = "draftset.progress"  # the logger that gets a line now and then

_WINDOW_SECONDS = 120


class Phase(StrEnum):
    STARTING = "starting"
    READING = "reading prompts"
    IMPORTING = "importing"
    PLANNING = "planning"
    LAUNCHING = "starting the server"
    LOADING_EMBEDDED = "loading the model"
    QUEUED = "waiting in the queue"
    AWAITING_HEALTH = "waiting for health"
    PROBING = "probing"
    GENERATING = "generating"
    PAUSED = "paused"
    OUTAGE = "waiting for a server"
    STOPPING = "stopping the server"
    GATING = "gating"
    PUBLISHING = "publishing"
    ENDED = "ended"

    @property
    def awaits_a_server(self) -> bool:
        return self in (Phase.LAUNCHING, Phase.QUEUED, Phase.AWAITING_HEALTH, Phase.OUTAGE)


class Progress(BaseModel):
    """`total`, `done` and `refreshed` count this run's conversations, once per sample."""

    total: int
    done: int = 0
    refreshed: int = 0  # of those done
    in_flight: int = 0
    replies: int = 0
    rejected: int = 0
    tokens: int = 0
    tokens_per_second: float = 0
    seconds_left: float | None = None
    tripped: bool = False

    def halt(self) -> None:
        """Work that is not moving has no speed and no time left."""
        self.tokens_per_second, self.seconds_left = 0, None

    def describe(self) -> str:
        if not self.total:
            return "nothing to generate"
        parts = [f"{self.done:,} of {self.total:,} done"]
        if self.rejected:
            parts.append(f"{self.rejected:,} rejected")
        if self.tripped:
            parts.append("stopped by the tripwire")
        if self.tokens_per_second:
            parts.append(f"{self.tokens_per_second:,.0f} tokens/s")
        if self.seconds_left is not None:
            parts.append(f"{duration(self.seconds_left)} left")
        return ", ".join(parts)


class Stage(StrEnum):
    QUEUED = "queued"
    LOADING = "loading"
    IN_USE = "in use"
    AWAY = "away"
    LEAVING = "leaving"


class ServerState(BaseModel):
    name: str  # its URL or, before it has one, its replica's name
    in_flight: int = 0
    limit: int = 0
    absence: str = ""
    stage: Stage = Stage.IN_USE
    tokens_per_second: float = 0
    replica: str = ""  # the name of one that the run launched
    detail: str = ""  # why it waits, or where it runs
    seconds_left: float | None = None  # until its time limit


class Demand(NamedTuple):
    """The work that is left."""

    calls: float  # that could be under way at once
    seconds: float  # at today's speed


class Activity(BaseModel):
    phase: Phase = Phase.STARTING
    progress: dict[str, Progress] = {}
    servers: list[ServerState] = []
    generating_seconds: float = 0


class Speedometer:
    """Fills in a dataset's rates, over the last two minutes or, if longer, its last 20 replies."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._samples: deque[tuple[float, int, int]] = deque()  # time, done, tokens

    def update(self, now: float, *, is_moving: bool) -> None:
        progress, samples = self._progress, self._samples
        if not is_moving or progress.tripped or progress.done >= progress.total:
            samples.clear()
            progress.halt()
            return
        samples.append((now, progress.done, progress.tokens))
        while len(samples) > 1 and self._is_old(*samples[1][:2], now):
            samples.popleft()
        then, done_then, tokens_then = samples[0]
        if done := progress.done - done_then:
            progress.tokens_per_second = (progress.tokens - tokens_then) / (now - then)
            progress.seconds_left = (progress.total - progress.done) * (now - then) / done

    def _is_old(self, then: float, done_then: int, now: float) -> bool:
        return now - then > _WINDOW_SECONDS and self._progress.done - done_then >= 20
