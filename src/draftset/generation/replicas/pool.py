"""Keeping a run supplied with replicas: seeing them into the fleet, replacing those that go, and
giving back those that the work cannot use."""

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.generation.chores import Chores
from draftset.generation.members import Members
from draftset.generation.progress import Demand, ServerState, Stage
from draftset.generation.replicas.asking import Asking
from draftset.generation.replicas.life import Life
from draftset.generation.replicas.sizing import Sizing
from draftset.generation.server import Server
from draftset.launch.site import End, Replica, Site
from draftset.recipe.server import ServerSettings
from draftset.servers.endpoints import Endpoint
from draftset.servers.health import problem_of, too_slow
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
        self.lives: dict[str, Life] = {}  # by the replica's id
        self.on_forget: Callable[[Life], None] = lambda life: None
        self.on_failed_probe: Callable[[], None] = lambda: None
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
        self._asking = Asking(site, self._track, chores, clock)
        self._changed = self._looked = clock.now()
        self._paused_since: float | None = None
        self._out_of_touch = ""  # why the last look failed

    async def start(self, seats: int) -> None:
        """It returns once one replica is on its way, and raises if none can be. If a replica's
        `seats` are known, a scheduler is asked for no more than the work can fill."""
        self._sizing.seats = 0 if self._site.places else seats
        asking = self._asking
        asking.forget_setbacks()
        for replica in await asking.call(self._site.open):
            logger.info("Found %s, and took it over.", replica.name)
            self._track(replica)
        self._resize(self._demand())
        while not self.lives and (asks := asking.under_way.values()):
            await asyncio.wait(asks, timeout=self._clock.tick, return_when=asyncio.FIRST_COMPLETED)
        if not self.lives:
            raise asking.error()
        for chore in self._keep_looking, self._keep_steering, self._keep_giving_back:
            self._chores.start(chore())

    def close(self) -> None:
        self._asking.close()

    def states(self, of_members: dict[Server, ServerState]) -> list[ServerState]:
        """It takes its own out of `of_members`."""
        now, states = self._clock.now(), []
        is_out_of_touch = self._out_of_touch and now - self._looked > self._clock.quiet
        for life in self.lives.values():
            state = life.state(of_members.pop(life.server, None) if life.server else None, now)
            if is_out_of_touch and state.stage in (Stage.QUEUED, Stage.LOADING):
                state.stage, state.absence = Stage.AWAY, self._out_of_touch
            states.append(state)
        return [*states, *self._asking.states()]

    def _track(self, replica: Replica) -> None:
        self._changed = self._clock.now()
        self.lives.setdefault(replica.id, Life(replica, self._changed))

    async def _keep_looking(self) -> None:
        """Often just after a change, and seldom through hours in a queue."""
        clock, tried = self._clock, -math.inf
        while True:
            await asyncio.sleep(clock.tick)
            pause = min(clock.look, 2 * clock.tick + (clock.now() - self._changed) / 10)
            if clock.monotonic() - tried >= pause:
                await self._look()
                tried = clock.monotonic()

    async def _look(self) -> None:
        lives = [life for life in self.lives.values() if not life.replica.end]
        in_use = {e.replica.id for e in lives if e.server and e.server.engine is not None}
        try:
            seen = await self._asking.call(
                partial(self._site.look, [e.replica for e in lives], in_use)
            )
        except DraftsetError as error:
            if not self._out_of_touch:
                logger.warning("The replicas cannot be looked at for now. %s", error)
            self._out_of_touch = str(error)
            return
        self._out_of_touch, self._looked = "", self._clock.now()
        for replica in seen:
            if life := self.lives.get(replica.id):
                if (replica.since is None) != (life.replica.since is None):
                    self._changed = self._looked
                before, life.replica = life.replica, replica
                if replica.end:
                    self._ended(life)
                elif before.url not in ("", replica.url):
                    self._moved(life)

    def _moved(self, life: Life) -> None:
        """A tunnel can come back on another port."""
        self._hang_up(life)
        if (old := life.server) and not life.is_leaving:
            life.server = self._join(life, self._endpoint(life))
            life.server.supervised_tokens = old.supervised_tokens

    def _ended(self, life: Life) -> None:
        replica = life.replica
        self._note_its_work(life)
        if life.is_leaving:
            pass
        elif replica.end is End.DIED:
            when = "died" if life.has_served else "died while starting"
            self._asking.saw_failure(life, f"{life.title} {when}.", replica.cause)
        elif replica.end is End.TIME_LIMIT and not life.has_served:
            self._asking.saw_too_little_time(life, "did not finish loading")
        else:
            self._asking.saw_loss(life)
        self._release(life)
        if self._site.places:  # the next start there clears up after it
            self._forget(life)

    async def _keep_steering(self) -> None:
        while True:
            demand, is_paused = self._demand(), self._members.fleet.ceiling == 0
            for life in [each for each in self.lives.values() if not each.is_leaving]:
                self._review(life, demand, is_paused=is_paused)
            if is_paused:
                self._mind_the_pause()
            else:
                self._paused_since = None
                if not self._has_hope():
                    raise self._asking.error()
                self._tell_the_news()
                self._resize(demand)
            await asyncio.sleep(self._clock.tick)

    def _review(self, life: Life, demand: Demand, *, is_paused: bool) -> None:
        if life.server is None:
            self._mind_its_load(life)
        elif life.server.failed_probe and not life.has_served:
            self.on_failed_probe()
            self._asking.saw_failure(life, "", life.server.absence, is_final=True)
            self._release(life)
        elif self._sizing.came_too_late(life):
            self._asking.saw_too_little_time(life, "had no time left after its load")
            self._release(life)
        else:
            self._note_its_work(life)
            self._mind_its_absence(life, life.server, is_paused=is_paused)
            if life.has_served:
                life.has_successor |= self._sizing.needs_successor(life, demand)
                if self._sizing.must_leave(life):
                    self._let_go([life], "the time limit is near")

    def _mind_its_load(self, life: Life) -> None:
        replica, now = life.replica, self._clock.now()
        if life.task is None and replica.url:
            life.task = self._chores.start(self._load(life))
        waited = now - max(life.asked, now if replica.since is None else replica.since)
        if waited > self._settings.start_timeout:
            error = too_slow(replica.url or replica.name, waited, life.problem)
            self._asking.saw_failure(life, "", str(error))
            self._release(life)

    def _mind_its_absence(self, life: Life, server: Server, *, is_paused: bool) -> None:
        now = self._clock.now()
        if server.engine is not None or is_paused:
            life.away_since, life.is_stuck = None, False
        elif life.away_since is None:
            self._changed = life.away_since = now
        elif now - life.away_since > self._clock.hung and (not life.task or life.task.done()):
            life.task = self._chores.start(self._replace_if_hung(life, server))

    def _note_its_work(self, life: Life) -> None:
        if (server := life.server) is None:
            return
        life.had_requests |= bool(server.seated)
        if server.was_admitted and not life.has_served:
            life.has_served = True
            self._asking.saw_ready()
            self._sizing.saw_ready(life)
        if server.supervised_tokens and not life.has_replied:
            life.has_replied = True
            self._asking.saw_reply(life)

    async def _load(self, life: Life) -> None:
        began, endpoint = self._clock.monotonic(), self._endpoint(life)
        try:
            while problem := await problem_of(endpoint.trouble):
                life.problem = problem
                await asyncio.sleep(min(2, 0.2 + (self._clock.monotonic() - began) / 10))
        except asyncio.CancelledError:
            await endpoint.close()
            raise
        life.server = self._join(life, endpoint)

    def _endpoint(self, life: Life) -> Endpoint:
        return Endpoint(life.replica.url, life.replica.api_key, self._clock)

    def _join(self, life: Life, endpoint: Endpoint) -> Server:
        """One of several goes by its name, as in the table."""
        if len(self._site.places) == 1:
            return self._members.join(endpoint)
        logger.info("%s answers at %s.", life.title, endpoint.url)
        return self._members.join(endpoint, life.replica.name)

    async def _replace_if_hung(self, life: Life, server: Server) -> None:
        """A healthy one that is not trusted is replaced only where the next may land elsewhere."""
        if not self._site.places or not await server.is_healthy():
            try:
                await self._asking.call(
                    partial(self._site.give_back, [life.replica], are_hung=True)
                )
            except DraftsetError as error:
                server.distrust(str(error))
            else:
                life.task = None
                self._asking.avoid(life)
                self._asking.saw_failure(
                    life, f"{life.title} was of no use for too long.", server.absence
                )
                self._release(life)
                self._forget(life)
        life.away_since, life.is_stuck = self._clock.now(), True

    def _resize(self, demand: Demand) -> None:
        now = self._clock.now()
        spare, missing = self._sizing.size(list(self.lives.values()), demand)
        first = min((e.spare_since or now for e in self.lives.values()), default=now)
        for life in self.lives.values():  # which are spare changes from moment to moment
            life.spare_since = first if life in spare else None
        if spare and now - first >= self._clock.spare:
            self._let_go(spare, "the rest of the work fits on the others")
        for place in self._asking.pardon():  # the latest loses the least of its wait
            if queued := [e for e in self.lives.values() if e.stage is Stage.QUEUED]:
                self._let_go(queued[-1:], f"the next may run on {place} again")
        self._asking.ask_for(missing, self.lives.values())

    def _mind_the_pause(self) -> None:
        now, patience = self._clock.now(), self._settings.give_back_after
        if patience is None:
            patience = math.inf if self._site.places else _SCHEDULERS_PATIENCE_SECONDS
        self._paused_since = self._paused_since or now
        lives = [e for e in self.lives.values() if not (e.is_leaving or e.replica.is_kept)]
        if lives and now - self._paused_since >= patience:
            self._let_go(lives, f"the pause has lasted {duration(now - self._paused_since)}")

    def _has_hope(self) -> bool:
        """A job that still waits in the queue would end as the others did. A box that has
        worked is waited for as in any outage."""
        lives = self.lives.values()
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

    def _let_go(self, lives: list[Life], why: str) -> None:
        logger.info("Giving back %s: %s.", ", ".join(life.replica.name for life in lives), why)
        for life in lives:
            if life.task:
                life.task.cancel()
            life.is_leaving, life.task = True, self._chores.start(self._drain(life))

    async def _drain(self, life: Life) -> None:
        if life.server:
            await self._members.let_go(life.server)
        life.is_released = True

    def _release(self, life: Life) -> None:
        life.is_leaving = True
        self._hang_up(life)

    def _hang_up(self, life: Life) -> None:
        if life.task:
            life.task.cancel()
        if life.server:
            self._members.part(life.server)
        life.task, life.is_released = None, life.is_leaving

    async def _keep_giving_back(self) -> None:
        while True:
            await asyncio.sleep(self._clock.tick)
            if lives := [life for life in self.lives.values() if life.is_released]:
                try:
                    await self._asking.call(
                        partial(self._site.give_back, [e.replica for e in lives])
                    )
                except DraftsetError as error:
                    logger.warning("Some GPUs could not be given back yet. %s", error)
                    await asyncio.sleep(self._clock.quiet)
                else:
                    for life in lives:
                        self._forget(life)

    def _forget(self, life: Life) -> None:
        if self.lives.pop(life.replica.id, None):
            self.on_forget(life)
            if self._sizing.went_too_soon(life):
                self._asking.saw_too_little_time(life, "finished no reply")
