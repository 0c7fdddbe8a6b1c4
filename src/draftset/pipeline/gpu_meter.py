"""Counting the GPU time that a run's replicas hold, and what comes of it."""

from pydantic import BaseModel

from draftset.clock import Clock
from draftset.generation.replicas.life import Life
from draftset.release.manifest import GpuHours
from draftset.store.store import Store

_NOTE = "gpu_hours"


class _Counted(BaseModel):
    total: GpuHours = GpuHours()  # of all the output's runs
    until: float = 0


def gpu_hours_of(store: Store) -> GpuHours | None:
    total = _read(store).total
    return total if total.held else None


class GpuMeter:
    def __init__(self, hours: GpuHours, store: Store, clock: Clock) -> None:
        """It adds to `hours`, and reads the store."""
        self._hours = hours
        self._store = store
        self._clock = clock
        self._before = _read(store)
        self._read: dict[Life, tuple[float, int]] = {}  # when, and its tokens by then

    def count(self, life: Life) -> None:
        replica, hours, now = life.replica, self._hours, self._clock.now()
        if replica.since is None or not replica.gpus:
            return
        # A crashed run's replica was held all along. A kept one is the user's between runs.
        first = max(replica.since, life.asked if replica.is_kept else self._before.until)
        then, earlier_tokens = self._read.get(life, (first, 0))
        tokens = life.server.supervised_tokens if life.server else 0
        held = replica.gpus * max(0, now - then) / 3600
        hours.held += held
        hours.generating += held if life.seated and life in self._read else 0
        hours.supervised_tokens += tokens - earlier_tokens
        self._read[life] = now, tokens

    def forget(self, life: Life) -> None:
        self.count(life)
        self._read.pop(life, None)

    def save(self) -> None:
        if self._hours.held:
            counted = _Counted(total=self._before.total + self._hours, until=self._clock.now())
            self._store.write_note(_NOTE, counted)


def _read(store: Store) -> _Counted:
    return store.read_note(_NOTE, _Counted, "the GPU-hours are then counted afresh") or _Counted()
