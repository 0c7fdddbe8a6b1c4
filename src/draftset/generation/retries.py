"""Getting one call answered, whatever the servers do meanwhile."""

import asyncio
import logging
import random

from draftset.generation.fleet import CRASHES_TO_BLAME, Seat
from draftset.records import Call, Reply
from draftset.servers.engine import Busy, Fault

logger = logging.getLogger(__name__)

_TRIES = 6
_REFUSALS_PER_TRY = 8
_LONGEST_PAUSE = 5.0


async def answer(call: Call, seat: Seat) -> Reply:
    """A try is spent only when the server is shown to work, so an outage spends none."""
    tries = refusals = 0
    seat.count_crashes(0)
    while True:
        server = await seat.take()
        try:
            reply = await server.request(call)
        except Fault as error:
            fault, seat.home = error, None
        else:
            seat.home, seat.failed_on = server, None
            return reply
        if isinstance(fault, Busy):
            server.capacity.saw_refusal(server.seated)
            refusals += 1
            if refusals % _REFUSALS_PER_TRY:
                await _pause(refusals)  # in its seat, where a newcomer would be refused too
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
            await _pause(tries)
        elif not isinstance(fault, Busy):
            seat.count_crashes(seat.crashes + 1)
            if seat.crashes == CRASHES_TO_BLAME:
                problem = f"the server went down {seat.crashes} times while answering this prompt"
                logger.warning("Giving up on a call: %s.", problem)
                return Reply.failed("crash", problem)


async def _pause(failures: int) -> None:
    await asyncio.sleep(random.uniform(0.5, 1) * min(_LONGEST_PAUSE, 0.1 * 2 ** min(failures, 6)))
