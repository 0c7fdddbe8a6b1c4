"""A server over HTTP: following its load, noticing that it is gone, and winning it back."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from draftset.errors import DraftsetError
from draftset.families.tokenizer import ChatTokenizer
from draftset.generation.server import Server
from draftset.launch.launcher import Launcher
from draftset.servers.chat import ChatEngine
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.connection import Connection
from draftset.servers.engine import Disconnected, Engine, Fault
from draftset.servers.health import trouble, wait_until_healthy
from draftset.servers.info import read_load
from draftset.servers.native import TOOL_STYLES, NativeEngine
from draftset.servers.probes import check_server
from draftset.servers.token_probes import one_token_call

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 60  # with no reply for this long, ask whether it is still there
_CANARY_SECONDS = 120
_HUNG_SECONDS = 300  # SGLang's own watchdog has had its turn by then
_ANY_CONTEXT = 1 << 30


class RemoteServer(Server):
    def __init__(
        self,
        checkup: Checkup,
        connection: Connection,
        expected: Expected,
        tokenizer: ChatTokenizer,
        launcher: Launcher | None,
    ) -> None:
        super().__init__(checkup.url, expected.settings.request_timeout)
        self.launcher = launcher
        self.is_wanted: Callable[[], bool] = lambda: True
        self._connection = connection
        self._expected = expected
        self._tokenizer = tokenizer
        self._canary: asyncio.Task[bool] | None = None
        self._away_since = time.monotonic()
        self._accept(checkup)

    async def works(self) -> bool:
        if self._canary is None or self._canary.done():
            self._canary = asyncio.create_task(self._answers_a_plain_question())
        return await asyncio.shield(self._canary)

    async def probe_again(self) -> None:
        self._accept(await check_server(self.name, self._connection.api_key, self._expected))

    def distrust(self, why: str) -> None:
        if self.engine is not None:
            self._away_since = time.monotonic()
        if why != self.absence:
            logger.warning("Not using %s for now. %s", self.name, why)
        self.engine, self.absence = None, why

    async def watch(self) -> None:
        checked = time.monotonic()
        try:
            while True:
                if self.engine is None:
                    await self._try_to_win_back()
                elif (
                    self.seated
                    and time.monotonic() - max(checked, self.last_reply) > _QUIET_SECONDS
                ):
                    checked = time.monotonic()
                    await self._check_for_a_hang()
                else:
                    await self._follow_load()
        finally:
            if self._canary:
                self._canary.cancel()

    def _accept(self, checkup: Checkup) -> None:
        if checkup.failure:
            self.distrust(checkup.failure)
            self.failed_probe = checkup.is_healthy
        elif self.engine is None:
            self._info = checkup.info
            configured = self._tokenizer.config.get("max_position_embeddings", _ANY_CONTEXT)
            context = checkup.info.context or configured
            self.admit(self._engine_for(checkup, context), checkup.info.slots, context)

    def _engine_for(self, checkup: Checkup, context: int) -> Engine:
        if checkup.engine == "chat":
            return ChatEngine(self._connection, checkup.model, self._tokenizer, context)
        style = TOOL_STYLES[checkup.tool_style]
        return NativeEngine(self._connection, self._tokenizer, context, style)

    async def _follow_load(self) -> None:
        await asyncio.sleep(0.5)
        if load := await read_load(self._connection, self._info):
            self.capacity.saw_load(load, self.seated)
            self.on_change()
        else:
            await asyncio.sleep(2)

    async def _answers_a_plain_question(self) -> bool:
        """A health check is not enough: it can pass while every generation fails."""
        started, problem = time.monotonic(), ""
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
            except (Fault, TimeoutError) as fault:
                problem = str(fault) or "no reply"
            if self.last_reply > started + 0.1 and self.engine is not None:
                return True
        if self.engine is not None:
            self.distrust(f"It fails on a plain question: {problem}")
        return False

    async def _check_for_a_hang(self) -> None:
        """A frozen server or a dead link closes no connection."""
        for _ in range(2):
            with suppress(Fault):
                if problem := await trouble(self._connection):  # it may be finishing its requests
                    self.distrust(f"No reply has come for a while, and {problem}.")
                return
        self.distrust("It has stopped answering.")
        self.give_up_requests()

    async def _try_to_win_back(self) -> None:
        if time.monotonic() - max(self._away_since, self.last_reply) > _HUNG_SECONDS:
            self.give_up_requests()
        if self.is_wanted():
            try:
                if self.launcher:
                    await self._revive(self.launcher)
                if not await trouble(self._connection):
                    await self.probe_again()
            except DraftsetError as error:
                self.distrust(str(error))
            except Fault:
                self.failed_probe = False
        if self.engine is not None:
            logger.info("%s passed the probes, and is in use again.", self.name)
        else:
            await asyncio.sleep(min(30, 0.5 + (time.monotonic() - self._away_since) / 20))

    async def _revive(self, launcher: Launcher) -> None:
        log = await asyncio.to_thread(launcher.death)
        is_hung = log is None and time.monotonic() - self._away_since > _HUNG_SECONDS
        if is_hung:
            await asyncio.to_thread(launcher.up)  # perhaps only the tunnel was down
            with suppress(Fault):
                is_hung = bool(await trouble(self._connection))
        if log is not None:
            logger.warning("The server died, and is being restarted. Its log ends:\n%s", log)
        await asyncio.to_thread(launcher.restart if is_hung else launcher.up)
        if log is not None or is_hung:
            timeout = self._expected.settings.start_timeout
            await wait_until_healthy(self.name, self._connection.api_key, timeout, launcher.death)
            self._away_since = time.monotonic()
