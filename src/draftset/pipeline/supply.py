"""Where a run's servers come from while it lasts: its URLs, its file of URLs and its replicas."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from draftset.errors import DraftsetError
from draftset.generation.brake import Brake
from draftset.generation.capacity import FIRST_GUESS
from draftset.generation.chores import Chores
from draftset.generation.dispatcher import Dispatcher
from draftset.generation.listed import Listed
from draftset.generation.members import Members
from draftset.generation.outage import Outage
from draftset.generation.progress import PROGRESS_LOG, Phase
from draftset.generation.remote import RemoteServer
from draftset.generation.replicas.pool import Pool
from draftset.generation.server import Server
from draftset.pipeline.gpu_meter import GpuMeter
from draftset.pipeline.run import Run
from draftset.pipeline.speed import LastServers
from draftset.servers.checkup import Checkup, Expected
from draftset.wording import duration

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class Supply:
    def __init__(
        self,
        run: Run,
        expected: Expected,
        dispatcher: Dispatcher,
        outage: Outage,
        stop_at: float,
        brake: Brake,
    ) -> None:
        self._run = run
        self._outage = outage
        self._chores = chores = Chores(brake)
        self.members = members = Members(
            dispatcher,
            lambda endpoint: RemoteServer(endpoint, expected, run.model.tokenizer, run.clock),
            chores,
            run.clock,
        )
        members.on_part = self._note_its_kind
        self._kinds: list[dict[str, Any]] = []
        self._listed = Listed(run.launch, members, chores, run.clock)
        self._pool: Pool | None = None
        self._meter: GpuMeter | None = None
        if site := run.launch.site:
            settings, notices = run.recipe.server, run.results.notices
            self._pool = Pool(
                site, settings, members, dispatcher.demand, notices, stop_at, chores, run.clock
            )

    async def start(self) -> None:
        """It does not wait for health."""
        run = self._run
        if self._pool:
            hours = run.state.gpu_hours
            self._meter = await asyncio.to_thread(GpuMeter, hours, run.store, run.clock)
            self._pool.lives.on_forget = self._meter.forget
            self._pool.lives.on_failed_probe = self._saw_a_failed_probe
            await self._pool.start(await asyncio.to_thread(self._likely_seats))
        if run.launch.urls_file:
            await self._listed.start()
        self._chores.start(self._keep_showing())

    async def first_healthy(self) -> None:
        """Of its replicas. A listed server's health is seen to with its probes."""
        await self._wait(lambda: bool(self.members.fleet.servers))

    async def first_to_pass(self) -> None:
        await self._wait(lambda: bool(self.members.fleet.present))

    @property
    def checkups(self) -> list[Checkup]:
        servers = (each for each in self.members.fleet.servers if isinstance(each, RemoteServer))
        return [each.last_checkup for each in servers if each.last_checkup]

    @property
    def kinds(self) -> list[dict[str, Any]]:
        """The facts of the servers that have passed, once for all that are alike."""
        for server in self.members.fleet.servers:
            self._note_its_kind(server)
        return list(self._kinds)

    @property
    def slots(self) -> list[int]:
        """Of each server that a full run would have: not all may have loaded, or stayed."""
        lives = list(self._pool.lives) if self._pool else []
        ours = [life.server for life in lives if life.server]
        slots = [s.capacity.known_slots for s in self.members.fleet.servers if s not in ours]
        site, known = self._run.launch.site, [each.capacity.known_slots for each in ours]
        return slots + [max(known, default=0)] * (site.replicas if site else 0)

    def show(self) -> None:
        states = self.members.states()
        launched = self._pool.lives.states(states) if self._pool else []
        self._run.state.servers = [*states.values(), *launched]

    async def hang_up(self) -> None:
        self._chores.cancel()
        self._run.state.servers = []
        if self._pool:
            self._pool.close()
        await self.members.close()

    def settle(self) -> None:
        """Once the replicas have been stopped. It blocks."""
        self._count()
        self._save()

    def _likely_seats(self) -> int:
        run, settings = self._run, self._run.recipe.server
        last = run.store.read_note("servers", LastServers) or LastServers()
        known = settings.slots or min(last.slots, default=0) or FIRST_GUESS * bool(run.order.pilot)
        return min(known, settings.concurrency or known)

    async def _wait(self, is_done: Callable[[], bool]) -> None:
        run, fleet, clock = self._run, self.members.fleet, self._run.clock
        began = clock.monotonic()
        pause = remind_at = clock.first_progress_line
        while not is_done():
            self.show()
            listed = self._listed.servers.values()
            if listed and not self._pool and all(each.failed_probe for each in listed):
                self._keep_the_checkups()
                raise DraftsetError("\n".join(each.absence for each in listed))
            is_first_look = any(each.last_checkup is None for each in listed)
            waited = clock.monotonic() - began
            if not (is_first_look and waited < clock.quiet):
                phase = self._outage.mind(fleet.servers)
                is_probing = self.members.may_probe.is_set() and phase is Phase.AWAITING_HEALTH
                run.state.phase = Phase.PROBING if is_probing and fleet.servers else phase
            if waited >= remind_at:
                remind_at += (pause := min(1.5 * pause, 600))
                self._remind(waited)
            await asyncio.sleep(min(clock.tick, _POLL_SECONDS + waited / 20))
        self._outage.end()

    def _note_its_kind(self, server: Server) -> None:
        checkup = server.last_checkup if isinstance(server, RemoteServer) else None
        if checkup and not checkup.failure and checkup.facts not in self._kinds:
            self._kinds.append(checkup.facts)

    def _saw_a_failed_probe(self) -> None:
        self._outage.has_failed_probe = True
        self._keep_the_checkups()

    def _keep_the_checkups(self) -> None:
        """For the run's page, if it is to end on them."""
        if not self._run.results.checkups:
            self._run.results.checkups = self.checkups
            log_checkups(self.checkups)

    def _remind(self, waited: float) -> None:
        states = self._run.state.servers
        kinds = Counter(f"{e.stage} ({e.detail})" if e.detail else e.stage for e in states)
        if len(kinds) > 3:
            kinds = Counter(each.stage for each in states)
        told = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none is listed"
        logging.getLogger(PROGRESS_LOG).info("No server yet after %s: %s.", duration(waited), told)

    async def _keep_showing(self) -> None:
        clock, saved = self._run.clock, self._run.clock.monotonic()
        while True:
            self.show()
            self._count()
            if clock.monotonic() - saved >= clock.quiet:
                saved = clock.monotonic()
                self._chores.start(asyncio.to_thread(self._save))
            await asyncio.sleep(clock.tick)

    def _count(self) -> None:
        if self._pool and self._meter:
            for life in self._pool.lives:
                self._meter.count(life)

    def _save(self) -> None:
        if self._meter and self._run.lease.is_ours():
            with suppress(DraftsetError):  # a figure is not worth a run
                self._meter.save()


def log_checkups(checkups: list[Checkup]) -> None:
    for checkup in checkups:
        outcomes = ", ".join(f"{probe.name} {probe.outcome}" for probe in checkup.probes)
        logger.info("%s: %s; %s engine.", checkup.url, outcomes, checkup.engine or "no")
        if checkup.has_own_template and not checkup.failure:
            logger.info("%s renders the prompts: no template here makes its own.", checkup.url)
