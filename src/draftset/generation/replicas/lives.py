"""Following each replica from its start to its end: into the fleet, and back to its site."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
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
from draftset.servers.endpoints import Endpoint
from draftset.servers.health import problem_of, too_slow

logger = logging.getLogger(__name__)


class Lives:
    def __init__(
        self,
        site: Site,
        start_timeout: float,
        members: Members,
        sizing: Sizing,
        chores: Chores,
        clock: Clock,
    ) -> None:
        self.by_id: dict[str, Life] = {}
        self.asking = Asking(site, self.track, chores, clock)
        self.on_forget: Callable[[Life], None] = lambda life: None
        self.on_failed_probe: Callable[[], None] = lambda: None
        self._site = site
        self._start_timeout = start_timeout
        self._members = members
        self._sizing = sizing
        self._chores = chores
        self._clock = clock
        self._changed = self._looked = clock.now()
        self._out_of_touch = ""  # why the last look failed

    def __iter__(self) -> Iterator[Life]:
        return iter(list(self.by_id.values()))

    def follow(self) -> None:
        self._chores.start(self._keep_looking())
        self._chores.start(self._keep_giving_back())

    def states(self, of_members: dict[Server, ServerState]) -> list[ServerState]:
        """It takes its own out of `of_members`."""
        now, states = self._clock.now(), []
        is_out_of_touch = self._out_of_touch and now - self._looked > self._clock.quiet
        for life in self:
            state = life.state(of_members.pop(life.server, None) if life.server else None, now)
            if is_out_of_touch and state.stage in (Stage.QUEUED, Stage.LOADING):
                state.stage, state.absence = Stage.AWAY, self._out_of_touch
            states.append(state)
        return [*states, *self.asking.states()]

    def track(self, replica: Replica) -> None:
        self._changed = self._clock.now()
        self.by_id.setdefault(replica.id, Life(replica, self._changed))

    def review(self, life: Life, demand: Demand, *, is_paused: bool) -> None:
        if life.server is None:
            self._mind_its_load(life)
        elif life.server.failed_probe and not life.has_served:
            self.on_failed_probe()
            self.asking.saw_failure(life, "", life.server.absence, is_final=True)
            self._release(life)
        elif self._sizing.came_too_late(life):
            self.asking.saw_too_little_time(life, "had no time left after its load")
            self._release(life)
        else:
            self._note_its_work(life)
            self._mind_its_absence(life, life.server, is_paused=is_paused)
            if life.has_served:
                life.has_successor |= self._sizing.needs_successor(life, demand)
                if self._sizing.must_leave(life):
                    self.let_go([life], "the time limit is near")

    def let_go(self, lives: list[Life], why: str) -> None:
        logger.info("Giving back %s: %s.", ", ".join(life.replica.name for life in lives), why)
        for life in lives:
            if life.task:
                life.task.cancel()
            life.is_leaving, life.task = True, self._chores.start(self._drain(life))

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
        lives = [life for life in self if not life.replica.end]
        in_use = {e.replica.id for e in lives if e.server and e.server.engine is not None}
        try:
            seen = await self.asking.call(
                partial(self._site.look, [e.replica for e in lives], in_use)
            )
        except DraftsetError as error:
            if not self._out_of_touch:
                logger.warning("The replicas cannot be looked at for now. %s", error)
            self._out_of_touch = str(error)
            return
        self._out_of_touch, self._looked = "", self._clock.now()
        for replica in seen:
            if life := self.by_id.get(replica.id):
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
            self.asking.saw_failure(life, f"{life.title} {when}.", replica.cause)
        elif replica.end is End.TIME_LIMIT and not life.has_served:
            self.asking.saw_too_little_time(life, "did not finish loading")
        else:
            self.asking.saw_loss(life)
        self._release(life)
        if self._site.places:  # the next start there clears up after it
            self._forget(life)

    def _mind_its_load(self, life: Life) -> None:
        replica, now = life.replica, self._clock.now()
        if life.task is None and replica.url:
            life.task = self._chores.start(self._load(life))
        waited = now - max(life.asked, now if replica.since is None else replica.since)
        if waited > self._start_timeout:
            error = too_slow(replica.url or replica.name, waited, life.problem)
            self.asking.saw_failure(life, "", str(error))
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
            self.asking.saw_ready()
            self._sizing.saw_ready(life)
        if server.supervised_tokens and not life.has_replied:
            life.has_replied = True
            self.asking.saw_reply(life)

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
        name = "" if len(self._site.places) == 1 else life.replica.name
        if name:
            logger.info("%s answers at %s.", life.title, endpoint.url)
        server = self._members.join(endpoint, name)
        server.is_on_trial = not life.has_served
        return server

    async def _replace_if_hung(self, life: Life, server: Server) -> None:
        """A healthy one that is not trusted is replaced only where the next may land elsewhere."""
        if not self._site.places or not await server.is_healthy():
            try:
                await self.asking.call(partial(self._site.give_back, [life.replica], are_hung=True))
            except DraftsetError as error:
                server.distrust(str(error))
            else:
                life.task = None
                self.asking.avoid(life)
                self.asking.saw_failure(
                    life, f"{life.title} was of no use for too long.", server.absence
                )
                self._release(life)
                self._forget(life)
        life.away_since, life.is_stuck = self._clock.now(), True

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
            if lives := [life for life in self if life.is_released]:
                try:
                    await self.asking.call(
                        partial(self._site.give_back, [e.replica for e in lives])
                    )
                except DraftsetError as error:
                    logger.warning("Some GPUs could not be given back yet. %s", error)
                    await asyncio.sleep(self._clock.quiet)
                else:
                    for life in lives:
                        self._forget(life)

    def _forget(self, life: Life) -> None:
        if self.by_id.pop(life.replica.id, None):
            self.on_forget(life)
            if self._sizing.went_too_soon(life):
                self.asking.saw_too_little_time(life, "finished no reply")
