"""One request in flight, and what its stream has shown so far."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

from draftset.records import Reply
from draftset.servers.engine import Fault

if TYPE_CHECKING:
    from draftset.generation.server import Server

_ALIKE = 1.25


@dataclass(eq=False)
class Flight:
    begun: Reply | None
    on_growth: Callable[[Reply], None]
    can_go_on: bool  # from its last token, so that taking it back costs next to nothing
    chunk_seconds: float  # wanted between two chunks
    stall_seconds: float  # the least silence that counts as a hang
    started: float = 0
    heard: float = 0  # when its last chunk came
    tokens: int = 0  # that have come in this request
    interval: int = 0  # tokens between two chunks
    deadline: asyncio.Timeout | None = None
    ended_by: Fault | None = None
    moves_to: "Server | None" = None

    def end(self, why: Fault | None = None) -> None:
        """With no reason, it has timed out."""
        if self.deadline and not self.deadline.expired():
            self.ended_by = self.ended_by or why
            self.deadline.reschedule(0)

    def least_pace(self, now: float) -> float:
        """Seconds a token, even if its next chunk is about to come."""
        return (now - self.started) / (self.tokens + self.interval)


class Patience:
    """How long a request to one server may last, where something on the way cuts longer ones."""

    def __init__(self) -> None:
        self.seconds: float | None = None
        self._ages: deque[float] = deque(maxlen=3)

    def saw_cut(self, age: float) -> None:
        """A timeout shows as several cuts at the same age."""
        self._ages.append(age)
        if len(self._ages) == self._ages.maxlen and max(self._ages) <= _ALIKE * min(self._ages):
            self.seconds = median(self._ages)
