"""Asking a site for replicas, for as long as that is of any use."""

import asyncio
import logging
import textwrap
from collections import Counter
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
_OUT_OF_TIME = "It reached its time limit first. Raise `server.slurm.time`."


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
        self._avoided: dict[str, float] = {}  # places, and until when
        self._offences: Counter[str] = Counter()
        self._warned: set[str] = set()  # since a replica last gave its first reply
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

    def saw_ready(self) -> None:
        if not self.has_worked:
            self.has_worked = True
            for each in self._setbacks.values():
                each.saw_that_another_works()

    def saw_reply(self, life: Life) -> None:
        self._setbacks[self._place(life)] = Setbacks(self._clock)
        self._warned.clear()

    def saw_loss(self, life: Life) -> None:
        moved = " Its replies go on elsewhere." * life.has_served
        replica = life.replica
        logger.warning("Lost %s: %s.%s", replica.name, replica.detail or replica.end, moved)
        if not life.has_served:
            self._setbacks[self._place(life)].saw_loss()

    def saw_failure(self, life: Life, what: str, cause: str, *, is_final: bool = False) -> None:
        """With nothing that has worked yet, a fixed place would only fail the same way again."""
        setbacks = self._setbacks[self._place(life)]
        if not life.has_replied:
            is_final = (is_final or bool(self._site.places)) and not self.has_worked
            setbacks.saw_failure(what, cause, was_in_use=life.has_served, is_final=is_final)
            if self.has_worked:
                self.avoid(life)
        self._tell(setbacks, what or f"{life.title} is unfit.", cause)

    def saw_too_little_time(self, life: Life, what: str) -> None:
        setbacks, what = self._setbacks[self._place(life)], f"{life.title} {what}."
        setbacks.saw_failure(what, _OUT_OF_TIME, was_in_use=False, is_final=False)
        self._tell(setbacks, what, _OUT_OF_TIME)

    def avoid(self, life: Life) -> None:
        """Not for ever: a small cluster may have no other node."""
        if (place := life.replica.place) and not self._site.places and place not in self._avoided:
            self._offences[place] += 1
            seconds = self._clock.probation * 2 ** self._offences[place]
            self._avoided[place] = self._clock.monotonic() + seconds

    def pardon(self) -> list[str]:
        """The places that are no longer avoided, once each."""
        now = self._clock.monotonic()
        pardoned = [place for place, until in self._avoided.items() if until <= now]
        for place in pardoned:
            del self._avoided[place]
        return pardoned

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
            avoided = list(self._avoided)[-_PLACES_AVOIDED:]
            try:
                replica = await self.call(partial(self._site.add, place, avoided))
            except DraftsetError as error:
                is_final = not (self.has_worked or isinstance(error, TransientError))
                self._setbacks[place].saw_refusal(error, is_final=is_final)
                self._warn(self._setbacks[place], str(error))  # its numbers may name a host
                return
            self._setbacks[place].saw_start()
            self._track(replica)
            if not place:
                logger.info("Submitted %s.", replica.name)
                if not self._setbacks[place].allows_another:
                    return

    def _tell(self, setbacks: Setbacks, what: str, cause: str) -> None:
        if not setbacks.is_given_up:
            told = textwrap.indent(cause.strip(), "  ")
            logger.warning("%s It is being replaced.\n%s", what, told)
        else:
            self._warn(setbacks, kind_of(str(setbacks.error)))

    def _warn(self, setbacks: Setbacks, kind: str) -> None:
        """Not of what is about to end the run, and once for replicas that fail alike."""
        ends_the_run = self.has_given_up and not self.has_worked
        if not ends_the_run and kind not in self._warned:
            self._warned.add(kind)
            logger.warning("%s", setbacks.error)

    def _place(self, life: Life) -> str:
        return life.replica.place if self._site.places else _ANYWHERE
