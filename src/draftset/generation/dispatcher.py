"""What all datasets share while they generate: the fleet, the journal and the reasons to stop."""

import asyncio
import logging
import shlex
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from draftset.errors import DraftsetError, StoppedEarly, TransientError
from draftset.generation.feed import Feed, Tripped
from draftset.generation.fleet import Fleet
from draftset.generation.progress import Progress, Speedometer
from draftset.generation.remote import RemoteServer
from draftset.generation.server import Server
from draftset.generation.throttle import read_throttle
from draftset.job import Job
from draftset.ledger.plan import Plan
from draftset.prompts.selection import Selection
from draftset.store.attempts import PackedAttempt
from draftset.store.lease import Lease

logger = logging.getLogger(__name__)

_SEAL_SECONDS = 20
# In a folder the journal is as safe as a segment, and thousands of small ones are slow to read.
_LOCAL_SEAL_SECONDS = 300
_TICK_SECONDS = 0.5
_LINE_UP_SECONDS = 3


class Dispatcher:
    def __init__(
        self,
        job: Job,
        servers: Sequence[Server],
        progress: dict[str, Progress],
        lease: Lease,
        stop_at: float | None,
    ) -> None:
        self.fleet = Fleet(servers, self._backlog)
        self.condition = ""  # why nothing is being sent, if so
        self._job = job
        self._progress = progress
        self._lease = lease
        self._stop_at = stop_at
        self._throttle: int | None = None
        self._stopped: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._not_lined_up = set(progress)
        self._lined_up = asyncio.Event()
        self._all_away_since: float | None = None
        for server in servers:
            if isinstance(server, RemoteServer):
                server.is_wanted = lambda: self.fleet.ceiling != 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Dispatcher"]:
        self.fleet.ceiling = self._ceiling()
        chores = [self._keep_sealing(), self._keep_reading_throttle(), self._keep_steering()]
        watches = [server.watch() for server in self.fleet.servers]
        tasks = [asyncio.create_task(self._or_stop(chore)) for chore in chores + watches]
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()

    async def generate(self, selection: Selection, plan: Plan) -> None:
        """Make one dataset's missing calls. Calling it again goes on from what is stored."""
        name = selection.dataset
        if name not in self._not_lined_up:
            await asyncio.to_thread(self._job.store.journal.seal)
        ledger = await asyncio.to_thread(self._job.ledger, selection)
        await self._line_up(name)
        context = min((server.context for server in self.fleet.present), default=0)
        feed = Feed(self._job, ledger, self.fleet, self._progress[name], self._save)
        feeding = asyncio.create_task(feed.run(plan.redo(ledger, context)))
        try:
            endings: list[asyncio.Future[Any]] = [feeding, self._stopped]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if not feeding.done():
                raise self._stopped.result()
            feeding.result()
        except Tripped as tripped:
            raise Tripped(await self._explain(name, str(tripped))) from None
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])

    def stop(self, why: BaseException) -> None:
        if not self._stopped.done():
            self._stopped.set_result(why)

    async def _line_up(self, name: str) -> None:
        """Or the first dataset to arrive would take every seat."""
        self._not_lined_up.discard(name)
        if not self._not_lined_up:
            self._lined_up.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._lined_up.wait(), _LINE_UP_SECONDS)

    def _backlog(self) -> int:
        live = (each for each in self._progress.values() if not each.tripped)
        return sum(each.total - each.done - each.in_flight for each in live)

    def _save(self, record: PackedAttempt) -> None:
        try:
            self._job.store.journal.append(record)
        except TransientError as error:
            self.stop(DraftsetError(str(error)))

    async def _explain(self, name: str, symptom: str) -> str:
        await asyncio.gather(*(server.probe_again() for server in self.fleet.present))
        failures = [server.absence for server in self.fleet.servers if server.failed_probe]
        if len(failures) == len(self.fleet.servers):
            self.stop(DraftsetError("Stopped, because no server passes the probes any more."))
        cause = "\n".join(failures) or "The probes still pass, so look at this dataset's replies."
        output, dataset = self._job.output_argument, shlex.quote(name)
        return (
            f"{name} was stopped by the tripwire: {symptom}.\n  "
            + cause.replace("\n", "\n  ")
            + f"\n  Read them:  draftset show {output} --dataset {dataset} --rejected"
            + f"\n  Once the cause is fixed:  {self._job.way_to_rerun(name)}"
        )

    async def _or_stop(self, chore: Coroutine[Any, Any, None]) -> None:
        try:
            await chore
        except Exception as error:
            self.stop(error)

    async def _keep_sealing(self) -> None:
        journal, sealed = self._job.store.journal, time.monotonic()
        interval = _LOCAL_SEAL_SECONDS if self._job.output.is_local else _SEAL_SECONDS
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if journal.is_full or time.monotonic() - sealed >= interval:
                sealed = time.monotonic()
                try:
                    await asyncio.to_thread(journal.seal)
                except DraftsetError as error:
                    logger.warning("Replies stay in the local journal for now. %s", error)

    async def _keep_reading_throttle(self) -> None:
        while True:
            with suppress(DraftsetError):  # during a storage outage the last one stands
                self._throttle = await asyncio.to_thread(
                    read_throttle, self._job.store, self._lease.token
                )
            await asyncio.sleep(_TICK_SECONDS if self._job.output.is_local else 3)

    async def _keep_steering(self) -> None:
        speedometers = [Speedometer(progress) for progress in self._progress.values()]
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for speedometer in speedometers:
                speedometer.update()
            self._set_ceiling(self._ceiling())
            self._mind_the_outage()
            if self._lease.is_lost:
                self.stop(self._lease.lost())
            if self._stop_at and time.time() >= self._stop_at:
                self.stop(StoppedEarly("The deadline has come. The next run goes on from here."))

    def _ceiling(self) -> int | None:
        typical = max(server.capacity.typical_seconds for server in self.fleet.servers)
        if self._stop_at and time.time() + typical >= self._stop_at:
            return 0  # a request sent now would be cut off unfinished
        if self._throttle is not None:
            return self._throttle
        recipe = self._job.recipe
        ceilings = recipe.server.concurrency, recipe.schedule.ceiling_at(time.time())
        return min((ceiling for ceiling in ceilings if ceiling is not None), default=None)

    def _set_ceiling(self, ceiling: int | None) -> None:
        if ceiling != self.fleet.ceiling:
            logger.info("The ceiling per server is now %s.", "off" if ceiling is None else ceiling)
            if self.fleet.ceiling == 0:
                for server in self.fleet.servers:
                    server.distrust(
                        "Anything may have changed in the pause, so it is probed first."
                    )
        self.fleet.ceiling = ceiling
        self.fleet.reconsider()

    def _mind_the_outage(self) -> None:
        if self.fleet.present or self.fleet.ceiling == 0:
            self._all_away_since = None
            self.condition = "paused" if self.fleet.ceiling == 0 else ""
            return
        settings = self._job.recipe.server
        patience = settings.outage_timeout + (settings.start_timeout if settings.launches else 0)
        if self._all_away_since is None:
            self._all_away_since = time.monotonic()
            self.condition = "waiting for a server"
            logger.warning("Every server is away. Waiting up to %.0f s for one.", patience)
        elif time.monotonic() - self._all_away_since > patience:
            servers = self.fleet.servers
            kind = DraftsetError if any(s.failed_probe for s in servers) else StoppedEarly
            causes = "\n".join(f"{server.name}: {server.absence}" for server in servers)
            self.stop(
                kind(
                    f"No server could be used for {patience:.0f} s (`server.outage_timeout`).\n"
                    f"{causes}\n  Replies are stored. The next run goes on from here."
                )
            )
