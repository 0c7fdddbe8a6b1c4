"""Keeping a run supplied with as many replicas as its work can use, and no more."""

import asyncio
import logging
import math
from collections.abc import Callable

from draftset.clock import Clock
from draftset.generation.chores import Chores
from draftset.generation.members import Members
from draftset.generation.progress import Demand, Stage
from draftset.generation.replicas.lives import Lives
from draftset.generation.replicas.sizing import Sizing
from draftset.launch.site import Site
from draftset.recipe.server import ServerSettings
from draftset.wording import duration

logger = logging.getLogger(__name__)

_SCHEDULERS_PATIENCE_SECONDS = 300


class Pool:
    def __init__(
        self,
        site: Site,
        settings: ServerSettings,
        members: Members,
        demand: Callable[[], Demand],
        notices: list[str],
        stop_at: float,
        chores: Chores,
        clock: Clock,
    ) -> None:
        """`notices` gets what the user should hear of before the run's end."""
        self._site = site
        self._settings = settings
        self._members = members
        self._demand = demand
        self._notices = notices
        self._chores = chores
        self._clock = clock
        # A box's server may be a kept one, which has to be running after the deadline too.
        stop_at = math.inf if site.places else stop_at
        self._sizing = Sizing(site.replicas, members.fleet, stop_at, clock)
        self.lives = Lives(site, settings.start_timeout, members, self._sizing, chores, clock)
        self._asking = self.lives.asking
        self._paused_since: float | None = None

    async def start(self, seats: int) -> None:
        """It returns once one replica is on its way, and raises if none can be. If a replica's
        `seats` are known, a scheduler is asked for no more than the work can fill."""
        self._sizing.seats = 0 if self._site.places else seats
        asking = self._asking
        asking.forget_setbacks()
        for replica in await asking.call(self._site.open):
            logger.info("Found %s, and took it over.", replica.name)
            self.lives.track(replica)
        self._resize(self._demand())
        while not self.lives.by_id and (asks := asking.under_way.values()):
            await asyncio.wait(asks, timeout=self._clock.tick, return_when=asyncio.FIRST_COMPLETED)
        if not self.lives.by_id:
            raise asking.error()
        self.lives.follow()
        self._chores.start(self._keep_steering())

    def close(self) -> None:
        self._asking.close()

    async def _keep_steering(self) -> None:
        while True:
            demand, is_paused = self._demand(), self._members.fleet.ceiling == 0
            for life in [each for each in self.lives if not each.is_leaving]:
                self.lives.review(life, demand, is_paused=is_paused)
            if is_paused:
                self._mind_the_pause()
            else:
                self._paused_since = None
                if not self._has_hope():
                    raise self._asking.error()
                self._tell_the_news()
                self._resize(demand)
            await asyncio.sleep(self._clock.tick)

    def _resize(self, demand: Demand) -> None:
        now = self._clock.now()
        spare, missing = self._sizing.size(list(self.lives), demand)
        first = min((e.spare_since or now for e in self.lives), default=now)
        for life in self.lives:  # which are spare changes from moment to moment
            life.spare_since = first if life in spare else None
        if spare and now - first >= self._clock.spare:
            self.lives.let_go(spare, "the rest of the work fits on the others")
        for place in self._asking.pardon():  # the latest loses the least of its wait
            if queued := [e for e in self.lives if e.stage is Stage.QUEUED]:
                self.lives.let_go(queued[-1:], f"the next may run on {place} again")
        self._asking.ask_for(missing, list(self.lives))

    def _mind_the_pause(self) -> None:
        now, patience = self._clock.now(), self._settings.give_back_after
        if patience is None:
            patience = math.inf if self._site.places else _SCHEDULERS_PATIENCE_SECONDS
        self._paused_since = self._paused_since or now
        lives = [e for e in self.lives if not (e.is_leaving or e.replica.is_kept)]
        if lives and now - self._paused_since >= patience:
            self.lives.let_go(lives, f"the pause has lasted {duration(now - self._paused_since)}")

    def _has_hope(self) -> bool:
        """A job that still waits in the queue would end as the others did. A box that has
        worked is waited for as in any outage."""
        lives = self.lives
        ours = {life.server for life in lives}
        return (
            not self._asking.has_given_up
            or (bool(self._site.places) and self._asking.has_worked)
            or any(life.stage not in (Stage.QUEUED, Stage.LEAVING) for life in lives)
            or any(server not in ours for server in self._members.fleet.servers)
        )

    def _tell_the_news(self) -> None:
        """Not before a server is in use: all the others may yet fail as well."""
        if self._members.fleet.present:
            for news in self._asking.news():
                notice = f"{news}\n  The run went on with the other servers."
                if notice not in self._notices:  # the replicas of one host fail alike
                    self._notices.append(notice)
