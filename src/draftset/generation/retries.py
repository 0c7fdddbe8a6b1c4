"""Getting one call answered, whatever the servers do meanwhile."""

import asyncio
import logging
import random
from collections import Counter

from draftset.gates.failed_tries import as_text
from draftset.generation.fleet import CRASHES_TO_BLAME, Seat
from draftset.generation.server import Server
from draftset.generation.standouts import NO_REPLY, Standouts
from draftset.records import Call, Origin, Reply
from draftset.servers.engine import Busy, Fault, Withdrawn

logger = logging.getLogger(__name__)

_TRIES = 6
_REFUSALS_PER_TRY = 8
_AT_ONCE_SECONDS = 0.1
_SAME_AGE_SECONDS = 10


class Tries:
    """At one call. One is spent only if the server is shown to work, so an outage spends none."""

    def __init__(self, seat: Seat, standouts: Standouts) -> None:
        self._seat = seat
        self._standouts = standouts
        self._failed: Counter[str] = Counter()
        self._spent = 0
        self._lost_seconds = 0.0
        self._ages_at_crashes: list[float] = []

    async def answer(self, call: Call, begun: Reply | None = None) -> Reply:
        seat = self._seat
        seat.count_crashes(0)
        while True:
            self.server = server = await seat.take()
            self._identity, started = server.identity, server.clock.monotonic()
            try:
                reply = await self._request(server, call, begun)
            except Fault as fault:
                seat.home = None
                if failure := await self._after(fault, server, server.clock.monotonic() - started):
                    logger.warning("Giving up on a call to %s: %s", server.name, failure.error)
                    return failure
            else:
                seat.home, seat.failed_on = server, None
                return reply

    def origin(self, round: float) -> Origin:
        failed = as_text(self._failed) if self._failed else ""
        return Origin(self.server.name, self._identity, round, failed, self._lost_seconds)

    async def _request(self, server: Server, call: Call, begun: Reply | None) -> Reply:
        self.place, tokens = self._standouts.send(server.name), NO_REPLY
        try:
            reply = await server.request(call, begun)
            tokens = len(reply.output_ids)
            return reply
        finally:
            self._standouts.end(server.name, self.place, tokens)

    async def _after(self, fault: Fault, server: Server, seconds: float) -> Reply | None:
        """The call's failure, or None to try again."""
        if server.has_left or isinstance(fault, Withdrawn):
            self._failed[Withdrawn.cause] += 1
            return None
        if isinstance(fault, Busy):
            return await self._after_refusal(fault, server)
        if seconds >= max(server.capacity.typical_seconds, _AT_ONCE_SECONDS):
            self._lost_seconds = max(self._lost_seconds, seconds)
        if await server.works():
            self._failed[fault.cause] += 1
            return await self._spend_a_try(fault, server)
        self._failed["outage"] += 1
        if server.is_down:
            return self._count_a_crash(seconds)
        return await self._spend_a_try(fault, server)

    async def _after_refusal(self, fault: Busy, server: Server) -> Reply | None:
        server.capacity.saw_refusal(server.seated)
        self._failed[fault.cause] += 1
        if (refusals := self._failed[fault.cause]) % _REFUSALS_PER_TRY:
            await _pause(refusals, server)  # in its seat: a newcomer would be refused too
            return None
        return await self._spend_a_try(fault, server) if await server.works() else None

    async def _spend_a_try(self, fault: Fault, server: Server) -> Reply | None:
        self._spent += 1
        self._seat.failed_on = server
        if self._spent == _TRIES:
            return Reply.failed("error", str(fault))
        self._seat.leave()
        await _pause(self._spent, server)
        return None

    def _count_a_crash(self, seconds: float) -> Reply | None:
        ages = self._ages_at_crashes
        ages.append(seconds)
        self._seat.count_crashes(len(ages))
        if len(ages) < CRASHES_TO_BLAME:
            return None
        # A prompt takes a server down at about the same point each time. A bystander's is an
        # error, which the next run tries again.
        is_the_cause = max(ages) <= 2 * min(ages) + _SAME_AGE_SECONDS
        problem = f"the server went down {len(ages)} times while answering this prompt"
        return Reply.failed("crash" if is_the_cause else "error", problem)


async def _pause(failures: int, server: Server) -> None:
    longest = min(server.clock.longest_retry_pause, 0.1 * 2 ** min(failures, 6))
    await asyncio.sleep(random.uniform(0.5, 1) * longest)
