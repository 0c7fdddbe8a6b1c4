"""Getting one call answered, whatever the servers do meanwhile."""

import asyncio
import logging
import random

from draftset.clock import Clock
from draftset.generation.fleet import CRASHES_TO_BLAME, Seat
from draftset.records import Call, Reply
from draftset.servers.engine import Busy, Fault

logger = logging.getLogger(__name__)

_TRIES = 6
_REFUSALS_PER_TRY = 8


async def answer(call: Call, seat: Seat, begun: Reply | None = None) -> Reply:
    """A try is spent only when the server is shown to work, so an outage spends none."""
    tries = refusals = 0
    seat.count_crashes(0)
    while True:
        server = await seat.take()
        try:
            reply = await server.request(call, begun)
        except Fault as error:
            fault, seat.home = error, None
        else:
            seat.home, seat.failed_on = server, None
            return reply
        if server.has_left:
            continue
        if isinstance(fault, Busy):
            server.capacity.saw_refusal(server.seated)
            refusals += 1
            if refusals % _REFUSALS_PER_TRY:
                await _pause(refusals, server.clock)  # in its seat: a newcomer would be refused too
                continue
        if await server.works():
            tries += 1
            seat.failed_on = server
            if tries == _TRIES:
                logger.warning(
                    "Giving up on a call to %s after %d tries: %s", server.name, tries, fault
                )
                return Reply.failed("error", str(fault))
            seat.leave()
            await _pause(tries, server.clock)
        elif not isinstance(fault, Busy):
            seat.count_crashes(seat.crashes + 1)
            if seat.crashes == CRASHES_TO_BLAME:
                problem = f"the server went down {seat.crashes} times while answering this prompt"
                logger.warning("Giving up on a call: %s.", problem)
                return Reply.failed("crash", problem)


async def _pause(failures: int, clock: Clock) -> None:
    longest = min(clock.longest_retry_pause, 0.1 * 2 ** min(failures, 6))
    await asyncio.sleep(random.uniform(0.5, 1) * longest)
