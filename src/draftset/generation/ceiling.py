"""The ceiling on requests per server: the recipe's, the daytime's or `draftset throttle`'s."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel

from draftset.clock import Clock
from draftset.errors import DraftsetError, InputError
from draftset.generation.brake import Brake
from draftset.recipe.recipe import Recipe
from draftset.store.store import Store


class Throttle(BaseModel):
    run: str  # its lease's token, so that the next night starts unthrottled
    ceiling: int | None


def set_throttle(store: Store, ceiling: int | None) -> None:
    """None hands the ceiling back to the recipe."""
    holder = store.lease().holder()
    if holder is None:
        raise InputError(
            f"No run is live in {store.folder}, so there is nothing to throttle.\n"
            "  For later runs, set `server.concurrency` or `schedule.daytime` in the recipe."
        )
    store.write_note("throttle", Throttle(run=holder.token, ceiling=ceiling))


class Ceiling:
    def __init__(
        self, recipe: Recipe, store: Store, run: str, stop_at: float, brake: Brake, clock: Clock
    ) -> None:
        self._recipe = recipe
        self._store = store
        self._run = run
        self._stop_at = stop_at
        self._brake = brake
        self._clock = clock
        self._throttle: int | None = None

    def now(self, seconds_to_keep: float) -> int | None:
        """0 pauses, and None is no ceiling."""
        moment = self._clock.now()
        if self._brake.is_held or moment + seconds_to_keep >= self._stop_at:
            return 0  # nothing of a request sent now would come in time
        if self._throttle is not None:
            return self._throttle
        ceilings = self._recipe.server.concurrency, self._recipe.schedule.ceiling_at(moment)
        return min((ceiling for ceiling in ceilings if ceiling is not None), default=None)

    async def follow(self) -> None:
        while True:
            with suppress(DraftsetError):  # during a storage outage the last one stands
                note = await asyncio.to_thread(self._store.read_note, "throttle", Throttle)
                self._throttle = note.ceiling if note and note.run == self._run else None
            await asyncio.sleep(self._clock.tick * (1 if self._store.output.is_local else 6))
