"""Getting one call answered, whatever the servers do meanwhile."""

import asyncio
import logging
import random
from collections import Counter

from msgspec.structs import replace

from draftset.gates.failed_tries import STARTED_AGAIN, as_text
from draftset.generation.fleet import CRASHES_TO_BLAME, Seat
from draftset.generation.flight import Flight
from draftset.generation.oversight import Oversight
from draftset.generation.server import SHORTEST_INTERVAL, Server
from draftset.generation.standouts import NO_REPLY
from draftset.recipe.sampling import has_penalty
from draftset.records import Call, Origin, Reply
from draftset.servers.engine import (
    Aborted,
    Busy,
    Fault,
    NotANumber,
    Recalled,
    Stalled,
    Withdrawn,
)
from draftset.store.beginnings import Beginning
from draftset.store.disowned import begun_on

logger = logging.getLogger(__name__)

_TRIES = 6
_REFUSALS_PER_TRY = 8
_AT_ONCE_SECONDS = 0.1
_SAME_AGE_SECONDS = 10
_CHUNKS_BEFORE_A_CUT = 16


class Tries:
    """At one call. One is spent only if it added nothing to the reply and the server is shown to
    work, so an outage spends none."""

    def __init__(
        self,
        key: str,
        round: float,
        seat: Seat,
        oversight: Oversight,
        beginnings: dict[str, Beginning],
    ) -> None:
        """It keeps the call's entry in `beginnings` up to date."""
        self.reused_tokens = 0  # of earlier runs
        self._key = key
        self._round = round
        self._seat = seat
        self._oversight = oversight
        self._beginnings = beginnings
        self._failed: Counter[str] = Counter()
        self._spent = self._stalls = 0
        self._lost_seconds = 0.0
        self._ages_at_crashes: list[float] = []
        self._cut_after = float("inf")

    async def answer(self, call: Call, begun: Beginning | None, context_limit: int = 0) -> Reply:
        """`context_limit` is that of a begun reply which a server cut."""
        seat, self._begun, self._context_limit = self._seat, begun, context_limit
        self.reused_tokens = len(begun.output_ids) if begun else 0
        seat.count_crashes(0)
        while True:
            self.server = server = await seat.take()
            flight = self._flight(server, call)
            try:
                reply = await self._request(server, call, flight)
            except Fault as fault:
                seat.home = flight.moves_to
                if failure := await self._after(fault, server, flight):
                    logger.warning("Giving up on a call to %s: %s", server.name, failure.error)
                    return failure
            else:
                seat.home, seat.failed_on = server, None
                return reply

    @property
    def origin(self) -> Origin:
        failed = as_text(self._failed) if self._failed else ""
        return replace(self._origin, failed_tries=failed, lost_seconds=self._lost_seconds)

    @property
    def has_grown(self) -> bool:
        return bool(self._begun and len(self._begun.output_ids) > self.reused_tokens)

    def anew(self, *, after_an_error: bool) -> "Tries":
        """For a fresh sample in place of the one that it went on from."""
        tries = Tries(self._key, self._round, self._seat, self._oversight, self._beginnings)
        tries._failed.update([STARTED_AGAIN] * after_an_error)
        return tries

    def _flight(self, server: Server, call: Call) -> Flight:
        can_go_on, clock = server.takes_ids and not has_penalty(call.sampling), server.clock
        if begun := self._begun:
            if self._oversight.disowns(begun.origin, begun.updated):
                self._start_again()
            elif not (can_go_on and server.has_weights(begun.origin.identity)):
                self._failed[STARTED_AGAIN] += 1
                self._start_again()
        so_far, earlier = None, ""
        if begun := self._begun:
            so_far = Reply("length", begun.prompt_ids, begun.output_ids)
            so_far = replace(so_far, context_limit=self._context_limit)
            earlier = begun_on(begun.origin, begun.updated)
        self._origin = Origin(
            server.name, server.identity, self._round, begun_on=earlier, draft=server.draft
        )
        chunk_seconds = min(clock.chunk, self._cut_after / _CHUNKS_BEFORE_A_CUT)
        on_growth = self._keep if can_go_on else lambda so_far: None
        return Flight(so_far, on_growth, can_go_on, chunk_seconds, clock.stall * 2**self._stalls)

    def _keep(self, so_far: Reply) -> None:
        if len(so_far.output_ids) <= (len(self._begun.output_ids) if self._begun else 1):
            return  # a first token is not worth storing its prompt
        now, origin = self.server.clock.now(), self._origin
        if begun := self._begun:
            begun.origin, begun.updated, begun.output_ids = origin, now, so_far.output_ids
        else:
            self._begun = begun = Beginning(so_far.prompt_ids, so_far.output_ids, origin, now)
        self._beginnings[self._key], self._context_limit = begun, 0

    def _start_again(self) -> None:
        self._begun, self.reused_tokens, self._context_limit = None, 0, 0
        self._beginnings.pop(self._key, None)

    async def _request(self, server: Server, call: Call, flight: Flight) -> Reply:
        standouts = self._oversight.standouts
        self.place, tokens = standouts.send(server.name), NO_REPLY
        try:
            reply = await server.request(call, flight)
            tokens = len(reply.output_ids)
            return reply
        finally:
            standouts.end(server.name, self.place, tokens)

    async def _after(self, fault: Fault, server: Server, flight: Flight) -> Reply | None:
        """The call's failure, or None to try again."""
        if isinstance(fault, Recalled):
            self._seat.leave()
            return None
        if isinstance(fault, Withdrawn | NotANumber):
            self._start_again()  # what came before is not to be trusted
        if server.has_left or isinstance(fault, Withdrawn):
            self._failed[Withdrawn.cause] += 1
            return None
        if isinstance(fault, Busy):
            return await self._after_refusal(fault, server)
        seconds = server.clock.monotonic() - flight.started
        is_kept = flight.can_go_on and not isinstance(fault, NotANumber)
        has_gained = is_kept and flight.tokens >= SHORTEST_INTERVAL
        is_long = seconds >= max(server.capacity.typical_seconds, _AT_ONCE_SECONDS)
        if is_long and not (is_kept and (flight.tokens or isinstance(fault, Stalled))):
            self._lost_seconds = max(self._lost_seconds, seconds)
        if not await server.works():
            self._failed["outage"] += 1
            if server.is_down:
                return self._count_a_crash(seconds, has_gained=has_gained)
        else:
            self._failed[fault.cause] += 1
            if isinstance(fault, Stalled):
                self._stalls += not has_gained  # it may only be waiting in a long queue
            elif seconds >= _AT_ONCE_SECONDS and not isinstance(fault, Aborted | NotANumber):
                self._cut_after = min(self._cut_after, seconds)
                server.patience.saw_cut(seconds)
        return None if has_gained else await self._spend_a_try(fault, server)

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

    def _count_a_crash(self, seconds: float, *, has_gained: bool) -> Reply | None:
        ages = self._ages_at_crashes
        # A reply that grows from one crash to the next is only long, on servers that come and go.
        ages[:] = [seconds] if has_gained else [*ages, seconds]
        self._seat.count_crashes(len(ages))
        if len(ages) < CRASHES_TO_BLAME:
            return None
        # A prompt takes a server down at about the same point each time. A bystander's is an
        # error, which the next run tries again.
        alike = ages[1:] if self._begun else ages  # the first had further to go
        is_the_cause = max(alike) <= 2 * min(alike) + _SAME_AGE_SECONDS
        problem = f"the server went down {len(ages)} times while answering this prompt"
        return Reply.failed("crash" if is_the_cause else "error", problem)


async def _pause(failures: int, server: Server) -> None:
    longest = min(server.clock.longest_retry_pause, 0.1 * 2 ** min(failures, 6))
    await asyncio.sleep(random.uniform(0.5, 1) * longest)
