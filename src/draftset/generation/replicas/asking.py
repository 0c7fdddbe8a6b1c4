"""Asking a site for replicas, for as long as that is of any use."""

import asyncio
import logging
import textwrap
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from draftset.clock import Clock
from draftset.errors import DraftsetError, TransientError
from draftset.generation.chores import Chores
from draftset.generation.progress import ServerState, Stage
from draftset.generation.replicas.life import Life
from draftset.generation.replicas.setbacks import Setbacks, kind_of
from draftset.launch.site import Replica, Site
from draftset.wording import counted

logger = logging.getLogger(__name__)

R = TypeVar("R")

_ANYWHERE = ""  # the one place that a scheduler has
_PLACES_AVOIDED = 32


class Asking:
    def __init__(
        self, site: Site, track: Callable[[Replica], None], chores: Chores, clock: Clock
    ) -> None:
        self.has_worked = False  # whether any replica has passed the probes
        self._site = site
        self._track = track
        self._chores = chores
        self._clock = clock
        self._setbacks: dict[str, Setbacks] = {}  # by place
        self._asks: dict[str, asyncio.Task[None]] = {}
        self._avoided: deque[str] = deque(maxlen=_PLACES_AVOIDED)
        self._last_warning = ""
        # Its own, or a few slow boxes would hold up the journal.
        self._threads = ThreadPoolExecutor(len(site.places) + 4, "draftset-site")

    async def call(self, blocking: Callable[[], R]) -> R:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, copy_context().run, blocking)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def forget_setbacks(self) -> None:
        self._setbacks = {each: Setbacks(self._clock) for each in self._site.places or [_ANYWHERE]}

    @property
    def under_way(self) -> dict[str, asyncio.Task[None]]:
        return {place: task for place, task in self._asks.items() if not task.done()}

    @property
    def has_given_up(self) -> bool:
        return all(each.is_given_up for each in self._setbacks.values())

    def ask_for(self, count: int, lives: Collection[Life]) -> None:
        """Fixed places are asked side by side, and a scheduler for one job after another."""
        busy = self.under_way
        taken = {*busy, *(life.replica.place for life in lives if self._site.places)}
        free = [p for p, each in self._setbacks.items() if p not in taken and each.allows_another]
        for place in free[: max(0, count - len(busy))]:
            self._asks[place] = self._chores.start(self._ask(place, 1 if place else count))

    def saw_reply(self, life: Life) -> None:
        self._setbacks[self._place(life)], self._last_warning = Setbacks(self._clock), ""

    def saw_failure(self, life: Life, what: str, cause: str, *, is_final: bool = False) -> None:
        """With nothing that has worked yet, a fixed place would only fail the same way again."""
        setbacks = self._setbacks[self._place(life)]
        if not life.has_replied:
            is_final = (is_final or bool(self._site.places)) and not self.has_worked
            setbacks.saw_failure(what, cause, was_in_use=life.has_served, is_final=is_final)
            if self.has_worked:
                self.avoid(life)
        if not setbacks.is_given_up:
            told = textwrap.indent(cause.strip(), "  ")
            logger.warning("%s It is being replaced.\n%s", what or f"{life.title} is unfit.", told)
        else:
            self._warn(setbacks)

    def avoid(self, life: Life) -> None:
        self._avoided.append(life.replica.place)

    def news(self) -> list[str]:
        """Of places that have been given up, once each."""
        untold = [each for each in self._setbacks.values() if each.is_news]
        for each in untold:
            each.was_told = True
        return list({kind_of(str(each.error)): str(each.error) for each in untold}.values())

    def error(self) -> DraftsetError:
        errors = [each.error for each in self._setbacks.values() if each.error]
        first, *others = errors or [DraftsetError("No replica could be started.")]
        if all(str(each) == str(first) for each in others):
            return first
        return type(first)(f"{first}\n  {counted(len(others), 'other replica')} failed too.")

    def states(self) -> list[ServerState]:
        return [
            ServerState(name=place or "further replicas", stage=Stage.AWAY, absence=str(each.error))
            for place, each in self._setbacks.items()
            if each.error
        ]

    async def _ask(self, place: str, count: int) -> None:
        for _ in range(count):
            try:
                replica = await self.call(partial(self._site.add, place, list(self._avoided)))
            except DraftsetError as error:
                is_final = not (self.has_worked or isinstance(error, TransientError))
                self._setbacks[place].saw_refusal(error, is_final=is_final)
                self._warn(self._setbacks[place])
                return
            self._setbacks[place].saw_start()
            self._track(replica)
            if not place:
                logger.info("Submitted %s.", replica.name)
                if not self._setbacks[place].allows_another:
                    return

    def _warn(self, setbacks: Setbacks) -> None:
        """Not of what is about to end the run, and once for replicas that fail alike."""
        ends_the_run = self.has_given_up and not self.has_worked
        if not ends_the_run and (kind := kind_of(str(setbacks.error))) != self._last_warning:
            self._last_warning = kind
            logger.warning("%s", setbacks.error)

    def _place(self, life: Life) -> str:
        return life.replica.place if self._site.places else _ANYWHERE
