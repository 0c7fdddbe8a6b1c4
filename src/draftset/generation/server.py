"""One member of the fleet: an engine, its room, and whether it can be trusted right now."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable

from draftset.clock import Clock
from draftset.generation.capacity import Capacity
from draftset.records import Call, Reply
from draftset.servers.engine import Engine, Fault, TimedOut, Withdrawn


class Server:
    """As it stands, this serves the embedded engine, which is never away."""

    def __init__(self, name: str, request_timeout: float | None, clock: Clock) -> None:
        self.name = name
        self.clock = clock
        self.engine: Engine | None = None  # None while it is away
        self.capacity = Capacity(0, clock)
        self.context = 0
        self.identity = ""
        self.seated = 0
        self.suspects: Counter[int] = Counter()  # seated calls, by the crashes that they saw
        self.absence = ""  # why it is away
        self.failed_probe = False
        self.is_down = False  # it has crashed or hangs, and has not just dropped a connection
        self.has_left = False
        self.last_reply = self.clock.monotonic()
        self.swapped = -math.inf  # when it was last found to have other weights or another template
        self.on_change: Callable[[], None] = lambda: None
        self.on_swap: Callable[[float, str], None] = lambda since, difference: None
        self.is_wanted: Callable[[], bool] = lambda: True  # not while the run is paused
        self._request_timeout = request_timeout
        self._deadlines: dict[asyncio.Timeout, None] = {}  # in order, so that a seed replays
        self._withdrawals = 0

    def admit(self, engine: Engine, slots: int, context: int) -> None:
        self.engine, self.capacity, self.context = engine, Capacity(slots, self.clock), context
        self.absence, self.failed_probe = "", False
        self.last_reply = self.clock.monotonic()
        self.on_change()

    async def request(self, call: Call, begun: Reply | None = None) -> Reply:
        if self.engine is None:
            raise Fault(f"{self.name} is away")
        started, company, withdrawals = self.clock.monotonic(), self.seated, self._withdrawals
        try:
            async with asyncio.timeout(self._timeout(call)) as deadline:
                self._deadlines[deadline] = None
                reply = await self.engine.generate(call, begun)
        except TimeoutError:
            if withdrawals != self._withdrawals:
                raise Withdrawn(self.absence) from None
            raise TimedOut(f"no reply after {self.clock.monotonic() - started:.0f} s") from None
        finally:
            self._deadlines.pop(deadline, None)
        if self.swapped > started:  # it came too late to be disowned with the others
            raise Withdrawn(self.absence)
        if (tokens := len(reply.output_ids) - len(begun.output_ids if begun else ())) > 0:
            self.last_reply = self.clock.monotonic()
            self.capacity.saw_reply(self.last_reply - started, tokens, company, self.seated)
        return reply

    def give_up_requests(self) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def withdraw(self, why: str, seconds: float = 0) -> None:
        """Its requests are made elsewhere, and it gets no new ones for so long."""
        self.distrust(why)
        self._withdrawals += 1
        self.give_up_requests()

    async def works(self) -> bool:
        """After a failed request: was it the request's fault, rather than the server's?"""
        return True

    async def confirm(self) -> None:
        """See whether its latest replies came from the weights and the template that it had."""

    async def probe_again(self) -> None:
        pass

    def distrust(self, why: str) -> None:
        """Send it nothing more until it passes the probes again."""

    async def count_slots(self, at_most: int) -> None:
        """Find how many requests it runs at once, if it does not say."""

    async def watch(self) -> None:
        """Runs for as long as the fleet does."""

    def _timeout(self, call: Call) -> float | None:
        return self._request_timeout or 300 + call.max_tokens / 2
