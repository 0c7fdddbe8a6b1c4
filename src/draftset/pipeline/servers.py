"""The one owner of a run's servers: launch, health, probes, deadline and teardown."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.generation.brake import Brake
from draftset.generation.ceiling import Ceiling
from draftset.generation.dispatcher import Dispatcher
from draftset.generation.feed import Round, Tripped
from draftset.generation.members import LAST_LOOK_SECONDS
from draftset.generation.outage import Outage
from draftset.generation.progress import Phase
from draftset.generation.server import Server
from draftset.ledger.lookup import is_open
from draftset.pipeline.identities import known_identities, remember_identities
from draftset.pipeline.news import News
from draftset.pipeline.plan import Plan
from draftset.pipeline.plan_text import remember_settings
from draftset.pipeline.run import Run
from draftset.pipeline.speed import LastServers
from draftset.pipeline.supply import Supply, log_checkups
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.embedded import EmbeddedModel
from draftset.servers.endpoints import Endpoint
from draftset.servers.native import NativeEngine

logger = logging.getLogger(__name__)

_SILENCE_SECONDS = 10  # with no answer at all, a wrong URL is likelier than a slow start
_ENDLESS = 1e9


class Servers:
    """Leaving it frees the GPUs. At the deadline the rest of its block is skipped, and the flow
    goes on to the gates with what is stored."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._launch = run.launch
        self._brake = Brake()  # ends the servers' part, where the run's own ends the whole run
        self._stop_at = run.recipe.schedule.stop_at(run.state.started) or math.inf
        self._in_use = AsyncExitStack()
        self._settle: Callable[[], None] = lambda: None
        self._dispatcher: Dispatcher | None = None
        self._note: LastServers | None = None
        self._news = News(run)
        self._is_down = False
        self._has_beginnings = False  # that are not saved yet

    async def __aenter__(self) -> Self:
        self._watcher = asyncio.create_task(self._keep_watching())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._watcher.cancel()
        self._news.tell_notices()
        try:
            await self._hang_up()
        finally:
            self._save_beginnings()  # with no await, which a cancelled flow would skip
            self._stop()
        if self._run.lease.is_lost:
            raise Stopped(StopCause.LOST_LEASE)
        if not (isinstance(error, Stopped) and error is self._brake.reason):
            return False
        plans = self._run.results.plans
        self._run.results.interruptions = {n: error for n in plans if plans[n].to_generate}
        return True

    async def server_up(self) -> None:
        is_embedded = self._launch.is_embedded
        self._run.state.phase = Phase.LOADING_EMBEDDED if is_embedded else Phase.LAUNCHING
        self._mind_the_deadline()
        if self._dispatcher is None:  # Prefect may be repeating this
            self._assemble()
        if is_embedded:
            await self._brake.guard(self._embed())
        await self._brake.guard(self._supply.start())

    async def health(self) -> None:
        self._run.state.phase = Phase.AWAITING_HEALTH
        await self._brake.guard(self._await_health())
        if self._launch.site and not self._launch.endpoints:
            await self._brake.guard(self._supply.first_healthy())

    async def probes(self) -> None:
        """All that the recipe names must pass. Of those that come and go, the first will do."""
        run, supply = self._run, self._supply
        run.state.phase = Phase.PROBING
        named = list(self._launch.endpoints.values())
        checkups = await self._brake.guard(probes(named, self._expected, run))
        supply.members.may_probe.set()
        if not named:
            await self._brake.guard(supply.first_to_pass())
            run.results.checkups = [each for each in supply.checkups if not each.failure]
            log_checkups(run.results.checkups[:1])
        facts = [each.facts for each in checkups] or supply.kinds or [{"engine": "embedded"}]
        await asyncio.to_thread(self._remember, facts)
        await asyncio.to_thread(self._forget_finished_beginnings)
        for endpoint, checkup in zip(named, checkups, strict=True):
            supply.members.join(endpoint).accept(checkup)
        supply.show()
        assert self._dispatcher
        self._in_use.enter_context(self._dispatcher.running())

    async def generate(self, plan: Plan) -> None:
        run, name = self._run, plan.ledger.name
        assert self._dispatcher, "the probes come first"
        run.results.interruptions.pop(name, None)  # of a try that Prefect is repeating
        interrupted = run.state.open_rounds.get(name)
        began = interrupted if interrupted and not plan.to_refresh else run.state.started
        run.state.open_rounds = run.state.open_rounds | {name: began}
        try:
            round = Round(
                began, interrupted, plan.outlook, plan.refreshes_wait, plan.is_foreseeable
            )
            await self._brake.guard(self._dispatcher.generate(plan.ledger, plan.redo, round))
        except DraftsetError as error:
            run.results.interruptions[name] = error
            if isinstance(error, Tripped):
                self._news.add_trip(name, error)
            raise
        if not (run.order.pilot and interrupted):
            run.state.open_rounds = {n: at for n, at in run.state.open_rounds.items() if n != name}

    async def count_slots(self) -> None:
        """For a projection. A pilot is too small to fill a server, and vLLM does not tell them."""
        if self._dispatcher and not self._run.results.interruptions:
            fleet = self._dispatcher.fleet
            await asyncio.gather(*(each.count_slots(fleet.limit(each)) for each in fleet.present))

    async def server_down(self) -> None:
        if self._dispatcher:  # after a deadline, the last minute's replies are still unconfirmed
            with suppress(TimeoutError):
                await asyncio.wait_for(self._dispatcher.confirm_servers(), LAST_LOOK_SECONDS)
        await self._hang_up()
        self._run.state.phase = Phase.STOPPING
        await asyncio.to_thread(self._save_beginnings)
        await asyncio.to_thread(self._stop)
        await asyncio.to_thread(self._run.store.journal.seal)
        await asyncio.to_thread(self._run.lease.check)
        if self._note:
            self._note.slots = self._supply.slots
            self._note.servers += [e for e in self._supply.kinds if e not in self._note.servers]
            await asyncio.to_thread(self._run.store.write_note, "servers", self._note)
            joined = self._run.store, self._run.stored_model, self._expected.identities
            await asyncio.to_thread(remember_identities, *joined)

    def _assemble(self) -> None:
        run, settings, hold = self._run, self._run.recipe.server, self._run.brake
        plans = run.results.plans
        needs_tools = any(plan.ledger.selection.has_tools for plan in plans.values())
        self._expected = Expected.of(run.recipe, run.model, list(plans), needs_tools)
        ceiling = Ceiling(run.recipe, run.store, run.lease.token, self._stop_at, hold, run.clock)
        has_to_load = settings.launches or settings.urls_file
        patience = settings.outage_timeout + (settings.start_timeout if has_to_load else 0)
        outage = Outage(patience, run.state, self._brake, run.clock)
        self._dispatcher = dispatcher = Dispatcher(
            run.store, run.model.family, ceiling, outage, run.state, self._brake, run.clock
        )
        run.results.notices = dispatcher.oversight.notices
        hold.is_idle = lambda: self._dispatcher is None or dispatcher.is_idle()
        self._supply = Supply(run, self._expected, dispatcher, outage, self._stop_at, self._brake)
        self._in_use.push_async_callback(self._supply.hang_up)
        self._settle = self._supply.settle

    async def _embed(self) -> None:
        run, model = self._run, self._run.recipe.model
        loaded = await asyncio.to_thread(EmbeddedModel, model.id, model.trust_remote_code)
        self._in_use.callback(loaded.close)
        engine = NativeEngine(loaded, run.model.tokenizer, loaded.context)
        timeout = run.recipe.server.request_timeout or _ENDLESS
        server = Server(f"embedded ({loaded.device})", timeout, run.clock)
        server.admit(engine, loaded.batch_size, loaded.context)
        self._supply.members.add(server)

    async def _await_health(self) -> None:
        settings = self._run.recipe.server
        silence = None if "start_timeout" in settings.model_fields_set else _SILENCE_SECONDS
        try:
            async with asyncio.TaskGroup() as waits:
                for each in self._launch.endpoints.values():
                    if "health" not in settings.ignore_probes:
                        waits.create_task(each.wait_until_healthy(settings.start_timeout, silence))
        except* DraftsetError as errors:
            raise DraftsetError("\n".join(map(str, errors.exceptions))) from None

    def _remember(self, facts: list[dict[str, Any]]) -> None:
        run, store = self._run, self._run.store
        ledgers = [plan.ledger for plan in run.results.plans.values()]
        remember_settings(store, ledgers, run.recipe, run.model)
        remember_identities(store, run.stored_model, self._expected.identities)
        last = store.read_note("servers", LastServers)
        if not (last and last.servers == facts):
            last = LastServers(servers=facts, since=run.clock.now())
            store.write_note("servers", last)
        self._note = last

    async def _keep_watching(self) -> None:
        while True:
            await asyncio.sleep(self._run.clock.tick)
            self._mind_the_deadline()
            self._news.tell_notices()
            self._news.tell_trips()
            if self._run.lease.is_lost:
                self._brake.pull(Stopped(StopCause.LOST_LEASE))

    def _mind_the_deadline(self) -> None:
        if self._run.clock.now() >= self._stop_at:
            self._brake.pull(Stopped(StopCause.DEADLINE))

    async def _hang_up(self) -> None:
        self._dispatcher = None
        await self._in_use.aclose()

    def _forget_finished_beginnings(self) -> None:
        store = self._run.store
        index, disowned = store.index(self._run.rules), store.disowned()
        store.beginnings.keep_only(lambda key, begun: is_open(key, begun, index, disowned))
        self._has_beginnings = True

    def _save_beginnings(self) -> None:
        if self._has_beginnings:
            self._has_beginnings, beginnings = False, self._run.store.beginnings
            tokens = [each.output_tokens for each in beginnings.by_key.values()]
            try:
                beginnings.save(whole=True)
                self._run.results.kept_tokens = len(tokens), sum(tokens)
            except DraftsetError as error:
                logger.warning("The replies that were under way may not all be kept. %s", error)

    def _stop(self) -> None:
        if not self._is_down and self._run.lease.is_ours():
            if (site := self._launch.site) and site.down():
                logger.info("Stopped the server%s.", "s" * (site.replicas > 1))
            self._settle()
        self._is_down = True


async def probes(endpoints: list[Endpoint], expected: Expected, run: Run) -> list[Checkup]:
    """Raises unless every server passes, or is away and is allowed to be."""
    expected.identities.extend(
        await asyncio.to_thread(known_identities, run.store, run.stored_model)
    )
    run.results.checkups = checkups = await asyncio.gather(*(e.probe(expected) for e in endpoints))
    log_checkups(checkups)
    may_be_away = "health" in expected.settings.ignore_probes
    if failed := [e.failure for e in checkups if e.failure and (e.is_healthy or not may_be_away)]:
        raise DraftsetError("\n".join(failed))
    return checkups
