"""A server over HTTP: following its load, noticing that it is gone, and winning it back."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.families.tokenizer import ChatTokenizer
from draftset.generation.server import Server
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.endpoints import Endpoint
from draftset.servers.engine import Disconnected, Fault
from draftset.servers.health import problem_of
from draftset.servers.identity import Identity, recognise
from draftset.servers.token_probes import one_token_call

logger = logging.getLogger(__name__)

_CANARY_SECONDS = 120
_ANY_CONTEXT = 1 << 30
_BURST_TOKENS = 64
_LOADS_PER_TICK = 4  # read in all, however many servers there are, once their limits have settled


class _Moment(NamedTuple):
    now: float
    monotonic: float


class RemoteServer(Server):
    """It is away until it is given a checkup that passed, or `watch` has made one."""

    def __init__(
        self, endpoint: Endpoint, expected: Expected, tokenizer: ChatTokenizer, clock: Clock
    ) -> None:
        super().__init__(endpoint.url, expected.settings.request_timeout, clock)
        self.absence = "It has not been probed yet."
        self.last_checkup: Checkup | None = None  # passed or not
        self.is_on_trial = False  # if it fails its first probes, whoever launched it says so
        self._endpoint = endpoint
        self._expected = expected
        self._tokenizer = tokenizer
        self._canary: asyncio.Task[bool] | None = None
        self._away_since = clock.monotonic()
        self._barred_until = 0.0
        self._confirmed = _Moment(0, 0)
        self._confirming = asyncio.Lock()
        self._load_pause = clock.tick
        self._is_away = asyncio.Event()

    async def works(self) -> bool:
        if self._canary is None or self._canary.done():
            self._canary = asyncio.create_task(self._answers_a_plain_question())
        await asyncio.wait([canary := self._canary])  # which is cancelled if the server parts
        return not canary.cancelled() and canary.result()

    async def is_healthy(self) -> bool:
        return not await problem_of(self._endpoint.trouble)

    def has_weights(self, identity: str) -> bool:
        """Also if they lie in a folder of another name."""
        known, ours = self._expected.identities, self._checkup.identity
        alike = (each.name for each in known if not ours.difference(each))
        return super().has_weights(identity) or identity in alike

    async def confirm(self) -> None:
        if self.is_down or self.has_left or not self.identity:
            return
        async with self._confirming:
            if self.last_reply >= self._confirmed.monotonic:
                try:
                    await self._compare_identities()
                except Fault:
                    await self.works()  # if it has gone, it is probed when it returns

    async def probe_again(self) -> None:
        self.accept(await self._endpoint.probe(self._expected))

    def withdraw(self, why: str, seconds: float = 0) -> None:
        self._barred_until = max(self._barred_until, self.clock.monotonic() + seconds)
        super().withdraw(why)

    def distrust(self, why: str) -> None:
        if why != self.absence:
            logger.warning("Not using %s for now. %s", self.name, why)
        self._go_away(why)

    def _go_away(self, why: str) -> None:
        if self.engine is not None:
            self._away_since = self.clock.monotonic()
        self.engine, self.absence = None, why
        self._is_away.set()

    async def watch(self) -> None:
        await asyncio.gather(self._keep_following(), self._keep_confirming())

    async def _keep_confirming(self) -> None:
        while True:
            await asyncio.sleep(self.clock.recheck)
            await self.confirm()

    async def _keep_following(self) -> None:
        checked = self.clock.monotonic()
        try:
            while True:
                if self.engine is None:
                    await self._try_to_win_back()
                elif (
                    self.seated
                    and self.clock.monotonic() - max(checked, self.last_reply) > self.clock.quiet
                ):
                    checked = self.clock.monotonic()
                    await self._check_for_a_hang()
                else:
                    await self._follow_load()
        finally:
            if self._canary:
                self._canary.cancel()

    def accept(self, checkup: Checkup) -> None:
        is_news, self.last_checkup = self._is_news(checkup), checkup
        if checkup.failure:
            (self.distrust if is_news else self._go_away)(checkup.failure)
            self.failed_probe = checkup.is_healthy
        elif self.engine is None and self.clock.monotonic() >= self._barred_until:
            self._checkup, self.is_down, self._load_pause = checkup, False, self.clock.tick
            self._is_away.clear()
            self._adopt(checkup.identity)
            self.draft = checkup.info.draft
            configured = self._tokenizer.config.get("max_position_embeddings", _ANY_CONTEXT)
            context = checkup.info.context or configured
            engine = self._endpoint.engine(checkup, self._tokenizer, context)
            self.admit(engine, checkup.info.slots, context, self._expected.settings.slots)
            self._confirmed = _Moment(self.clock.now(), self.clock.monotonic())

    def _is_news(self, checkup: Checkup) -> bool:
        """A failure's words can quote the model, and so differ each time that it is probed."""
        if self.is_on_trial and not self.was_admitted and checkup.is_healthy:
            return False
        last = self.last_checkup
        return not (last and self.absence == last.failure and _failed(last) == _failed(checkup))

    async def count_slots(self, at_most: int) -> None:
        """A burst of short replies, while its load is read."""
        if self.engine is None or self.capacity.known_slots:
            return
        if await self._endpoint.load(self._checkup.info) is None:
            return
        call = replace(one_token_call(self._expected), max_tokens=_BURST_TOKENS)
        requests = [self.engine.generate(call) for _ in range(at_most)]
        burst = asyncio.gather(*requests, return_exceptions=True)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CANARY_SECONDS):
                    while not burst.done() and (
                        load := await self._endpoint.load(self._checkup.info)
                    ):
                        self.capacity.saw_load(load, 0)
                        await asyncio.sleep(0.02)
        finally:
            burst.cancel()
            await asyncio.wait([burst])

    async def _compare_identities(self) -> None:
        asked, admitted = _Moment(self.clock.now(), self.clock.monotonic()), self._checkup.identity
        for _ in range(2):  # one odd reading must not cost a minute of its work
            identity = await self._endpoint.identity(self._checkup, self._tokenizer)
            if not (difference := identity.difference(admitted)):
                break
        if not difference:
            if admitted.odds and not identity.odds:
                raise Fault("it gave no odds this time")
            self._adopt(admitted.completed_by(identity))
        elif self._expected.accepts(identity):
            self._adopt(identity)
        else:
            self.swapped = self.clock.monotonic()
            self.withdraw(f"It has {difference} now.")
            self.on_swap(self._confirmed.now, difference)
        self._confirmed = asked

    def _adopt(self, identity: Identity) -> None:
        self._checkup = self._checkup.model_copy(update={"identity": identity})
        self.identity = recognise(identity, self._expected.identities)

    async def _follow_load(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._load_pause):
                await self._is_away.wait()
        if self.engine is None:
            return
        told, seen = await self._endpoint.load(self._checkup.info), self.seen_load()
        tick, capacity, slots = self.clock.tick, self.capacity, self.capacity.slots
        if told or seen:
            capacity.saw_load(told, self.seated, seen)
            self.on_change()
        longest = min(tick * self.fleet_size() / _LOADS_PER_TICK, self.clock.look)
        is_settled = capacity.slots == slots and not capacity.is_in_doubt
        pause = min(2 * self._load_pause, longest) if is_settled else 0
        self._load_pause = max(pause, tick if told or seen else 5 * tick)

    async def _answers_a_plain_question(self) -> bool:
        """A health check is not enough: it can pass while every generation fails."""
        started, problem = self.clock.monotonic(), ""
        for pause in (0, 0.3, 1):
            await asyncio.sleep(pause)
            if self.engine is None:
                return False
            try:
                async with asyncio.timeout(_CANARY_SECONDS):
                    reply = await self.engine.generate(one_token_call(self._expected))
                if not (problem := reply.error):
                    return True
            except Disconnected as fault:  # it may come back as another server
                self.distrust(f"It cannot be reached: {fault}")
                self.is_down = True
                with suppress(Fault):
                    self.is_down = bool(await self._endpoint.trouble())
            except (Fault, TimeoutError) as fault:
                problem = str(fault) or "no reply"
            if self.last_reply > started + 0.1 and self.engine is not None:
                return True
        if self.engine is not None:
            self.distrust(f"It fails on a plain question: {problem}")
            self.is_down = True
        return False

    async def _check_for_a_hang(self) -> None:
        """A frozen server or a dead link closes no connection."""
        for _ in range(2):
            with suppress(Fault):
                if problem := await self._endpoint.trouble():  # it may be finishing its requests
                    self.is_down = True
                    self.distrust(f"No reply has come for a while, and {problem}.")
                return
        self.is_down = True
        self.distrust("It has stopped answering.")
        self.give_up_requests()

    async def _try_to_win_back(self) -> None:
        if self.clock.monotonic() - max(self._away_since, self.last_reply) > self.clock.hung:
            self.give_up_requests()
        if self.is_wanted() and self.clock.monotonic() >= self._barred_until:
            try:
                if not await self._endpoint.trouble():
                    await self.probe_again()
            except DraftsetError as error:
                self.distrust(str(error))
            except Fault:
                self.failed_probe = False
        if self.engine is not None:
            logger.info("%s passed the probes, and is in use.", self.name)
        else:
            await asyncio.sleep(min(30, 0.5 + (self.clock.monotonic() - self._away_since) / 20))


def _failed(checkup: Checkup) -> list[str]:
    return [probe.name for probe in checkup.probes if probe.outcome == "failed"]
