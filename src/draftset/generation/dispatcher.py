"""What all datasets share while they generate: the fleet, the journal and the ceiling."""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from draftset.clock import Clock
from draftset.errors import DraftsetError, TransientError
from draftset.families.family import Family
from draftset.generation.brake import Brake
from draftset.generation.ceiling import Ceiling
from draftset.generation.chores import Chores
from draftset.generation.feed import Feed, Round, Tripped
from draftset.generation.fleet import Fleet
from draftset.generation.moves import Moves
from draftset.generation.outage import Outage
from draftset.generation.oversight import Oversight
from draftset.generation.progress import PROGRESS_LOG, Activity, Demand, Phase, Speedometer
from draftset.generation.saving import keep_saving, keep_sealing
from draftset.generation.server import Server
from draftset.ledger.ledger import Ledger
from draftset.ledger.redo import Redo
from draftset.recipe.sampling import has_penalty
from draftset.store.attempts import PackedAttempt
from draftset.store.disowned import Period
from draftset.store.store import Store

logger = logging.getLogger(__name__)

_LINE_UP_SECONDS = 3
_LONGEST_SILENCE_SECONDS = 300


class Dispatcher:
    def __init__(
        self,
        store: Store,
        family: Family,
        ceiling: Ceiling,
        outage: Outage,
        activity: Activity,
        brake: Brake,
        clock: Clock,
    ) -> None:
        """It keeps `activity` up to date, and pulls `brake` when generating cannot go on."""
        self.fleet = Fleet(self._backlog)
        self.oversight = Oversight(self.fleet, store, clock)
        self.oversight.on_disown = self._notice
        self._store = store
        self._started = clock.now()
        self._feeds: dict[str, Feed] = {}
        self._finished: dict[str, Redo] = {}  # each with the way to make up for its gaps
        self._family = family
        self._ceiling = ceiling
        self._outage = outage
        self._activity = activity
        self._brake = brake
        self._clock = clock
        self._speedometers: dict[str, Speedometer] = {}  # of the datasets that are being fed
        self._not_lined_up = set(activity.progress)
        self._lined_up = asyncio.Event()
        self._can_go_on = True  # whether every dataset's sampling lets a reply be continued
        self._moves = Moves(self.fleet)

    @contextmanager
    def running(self) -> Iterator[None]:
        started = self._clock.monotonic()
        self._steer()
        chores = Chores(self._brake)
        for chore in self._keep_steering, self._keep_logging, self._keep_overseeing:
            chores.start(chore())
        chores.start(self._ceiling.follow())
        for saving in keep_sealing, keep_saving:
            chores.start(saving(self._store, self._clock))
        try:
            yield
        finally:
            chores.cancel()
            self._activity.generating_seconds = self._clock.monotonic() - started
            self.oversight.save_at_once()

    def add(self, server: Server) -> None:
        server.on_swap = partial(self.oversight.saw_swap, server)
        self.fleet.add(server)

    def remove(self, server: Server) -> None:
        """Its requests are made again elsewhere."""
        self.fleet.remove(server)
        self.oversight.standouts.drop(server.name)

    def is_idle(self) -> bool:
        return self.fleet.ceiling == 0 and not any(server.seated for server in self.fleet.servers)

    def demand(self) -> Demand:
        live = [e for e in self._activity.progress.values() if not e.tripped and e.done < e.total]
        begun = sum(server.seated for server in self.fleet.servers) + self.fleet.waiting
        # The turns of one conversation may run side by side.
        at_once = max(1, begun / max(1, sum(each.in_flight for each in live)))
        seconds = (math.inf if e.seconds_left is None else e.seconds_left for e in live)
        return Demand(begun + at_once * self._backlog(), max(seconds, default=0))

    async def generate(self, ledger: Ledger, redo: Redo, round: Round) -> None:
        """Make one dataset's missing calls. Calling it again goes on from what is stored."""
        name, progress = ledger.name, self._activity.progress[ledger.name]
        if name not in self._not_lined_up:
            await asyncio.to_thread(self._store.journal.seal)
        await self._line_up(name)
        present = self.fleet.present
        redo = replace(
            redo,
            context=min((each.context for each in present), default=0),
            can_go_on=redo.can_go_on and all(each.takes_ids for each in present),
        )
        self._can_go_on &= not any(has_penalty(each.sampling.values) for each in ledger.variants)
        shared = self._family, self.fleet, self.oversight
        self._feeds[name] = Feed(ledger, round, *shared, progress, self._save, self._clock)
        try:
            await self._feed(name, redo)
        except Tripped as tripped:
            explained = Tripped(await self._explain(name, str(tripped)))
            if self.fleet.present:
                await self._make_up()
            raise explained from None
        await self._make_up()

    async def confirm_servers(self) -> None:
        await asyncio.gather(*(server.confirm() for server in self.fleet.servers))

    async def _feed(self, name: str, redo: Redo) -> None:
        progress = self._activity.progress[name]
        self._speedometers[name] = Speedometer(progress)
        try:
            await self._feeds[name].run(redo)
        finally:
            del self._speedometers[name]
            progress.halt()
        self._finished[name] = replace(redo, settled_since=self._started)

    async def _make_up(self) -> None:
        """For disowned replies, in any finished dataset: a small one is over long before a bad
        server stands out."""
        while True:
            await self.confirm_servers()
            self.oversight.review()
            await self._probe_those_set_aside()
            names = [name for name in self._finished if self._feeds[name].has_gaps]
            if not names:
                return
            await asyncio.gather(*(self._fill_gaps(n, self._finished.pop(n)) for n in names))

    async def _fill_gaps(self, name: str, redo: Redo) -> None:
        await self.oversight.save()
        await asyncio.to_thread(self._store.journal.seal)
        await self._feed(name, redo)

    def _notice(self, disowned: Period) -> None:
        for feed in self._feeds.values():
            feed.notice(disowned)

    async def _probe_those_set_aside(self) -> None:
        while self.oversight.unprobed:
            server = self.oversight.unprobed.pop()
            await server.confirm()
            await server.probe_again()
            if server.failed_probe and server.absence not in self.oversight.notices:
                self.oversight.notices.append(server.absence)

    async def _keep_overseeing(self) -> None:
        while True:
            await asyncio.sleep(self._clock.tick)
            with suppress(TransientError):
                await self.oversight.save()
            await self._probe_those_set_aside()

    async def _line_up(self, name: str) -> None:
        """Or the first dataset to arrive would take every seat."""
        self._not_lined_up.discard(name)
        if not self._not_lined_up:
            self._lined_up.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._lined_up.wait(), _LINE_UP_SECONDS)

    def _backlog(self) -> int:
        live = (each for each in self._activity.progress.values() if not each.tripped)
        return sum(each.total - each.done - each.in_flight for each in live)

    def _save(self, attempt: PackedAttempt) -> None:
        try:
            self._store.journal.append(attempt)
        except TransientError as error:
            self._brake.pull(DraftsetError(str(error)))

    async def _explain(self, name: str, symptom: str) -> str:
        await self.confirm_servers()
        await asyncio.gather(*(server.probe_again() for server in self.fleet.present))
        failures = [server.absence for server in self.fleet.servers if server.failed_probe]
        if failures and len(failures) == len(self.fleet.servers):
            # Soon, not now: this dataset is to end with its own explanation.
            no_server = DraftsetError("Stopped, because no server passes the probes any more.")
            asyncio.get_running_loop().call_soon(self._brake.pull, no_server)
        cause = "\n".join(failures) or "The probes still pass, so look at this dataset's replies."
        return f"{name} was stopped by the tripwire: {symptom}.\n  " + cause.replace("\n", "\n  ")

    async def _keep_logging(self) -> None:
        activity, pause = self._activity, self._clock.first_progress_line
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.25, _LONGEST_SILENCE_SECONDS)
            lines = (f"\n  {name}: {each.describe()}" for name, each in activity.progress.items())
            logging.getLogger(PROGRESS_LOG).info(
                "%s.%s", activity.phase.capitalize(), "".join(lines)
            )

    async def _keep_steering(self) -> None:
        while True:
            await asyncio.sleep(self._clock.tick)
            self._steer()

    def _steer(self) -> None:
        fleet, activity = self.fleet, self._activity
        self.oversight.review()
        typical = max((server.capacity.typical_seconds for server in fleet.servers), default=0)
        if self._can_go_on and all(server.takes_ids for server in fleet.present):
            typical = min(typical, self._clock.chunk)
        self._set_ceiling(self._ceiling.now(typical))
        for server in fleet.servers:
            server.end_stalled_requests()
        self._moves.make(self._clock.monotonic(), youngest=2 * self._clock.tick)
        if fleet.present or fleet.ceiling == 0:
            self._outage.end()
            activity.phase = Phase.PAUSED if fleet.ceiling == 0 else Phase.GENERATING
        else:
            activity.phase = self._outage.mind(fleet.servers)
        is_moving = activity.phase is Phase.GENERATING
        for speedometer in self._speedometers.values():
            speedometer.update(self._clock.monotonic(), is_moving=is_moving)

    def _set_ceiling(self, ceiling: int | None) -> None:
        if ceiling != self.fleet.ceiling:
            if ceiling == 0:
                logger.info("Pausing: no new request is sent, and no token is lost.")
            else:
                logger.info("The ceiling per server is now %s.", ceiling or "off")
            if self.fleet.ceiling == 0:
                for server in self.fleet.servers:
                    server.distrust(
                        "Anything may have changed in the pause, so it is probed first."
                    )
        self.fleet.ceiling = ceiling
        self.fleet.reconsider()
