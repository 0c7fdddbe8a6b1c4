"""One member of the fleet: an engine, its room, and whether it can be trusted right now."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from typing import cast

from draftset.clock import Clock
from draftset.generation.capacity import Capacity
from draftset.generation.flight import Flight, Patience
from draftset.records import Call, Reply
from draftset.servers.engine import Engine, Fault, Recalled, Stalled, TimedOut, Watch, Withdrawn
from draftset.servers.info import Load

SHORTEST_INTERVAL = 4  # tokens
_LONGEST_INTERVAL = 512
_STALLED_CHUNKS = 5


class Server:
    """As it stands, this serves the embedded engine, which is never away."""

    def __init__(self, name: str, request_timeout: float | None, clock: Clock) -> None:
        self.name = name
        self.clock = clock
        self.engine: Engine | None = None  # None while it is away
        self.capacity = Capacity(0, clock)
        self.context = 0
        self.identity = self.draft = ""
        self.seated = 0
        self.suspects: Counter[int] = Counter()  # seated calls, by the crashes that they saw
        self.absence = ""  # why it is away
        self.failed_probe = False
        self.is_down = False  # it has crashed or hangs, and has not just dropped a connection
        self.was_admitted = False  # ever
        self.is_leaving = False  # it gets nothing new, and what it has goes on elsewhere
        self.has_left = False
        self.tokens = 0  # that it has sent
        self.supervised_tokens = 0  # of the sound replies that ended on it
        self.last_reply = self.clock.monotonic()
        self.swapped = -math.inf  # when it was last found to have other weights or another template
        self.on_change: Callable[[], None] = lambda: None
        self.on_swap: Callable[[float, str], None] = lambda since, difference: None
        self.is_wanted: Callable[[], bool] = lambda: True  # not while the run is paused
        self.fleet_size: Callable[[], int] = lambda: 1
        self.flights: dict[Flight, None] = {}  # in order, so that a seed replays
        self.patience = Patience()
        self._request_timeout = request_timeout
        self._has_streamed = False
        self._may_stall_at = -math.inf

    def admit(self, engine: Engine, slots: int, context: int, stated: int | None = None) -> None:
        self.engine, self.context, self.was_admitted = engine, context, True
        self.capacity = Capacity(slots, self.clock, stated)
        self.absence, self.failed_probe = "", False
        self.last_reply = self.clock.monotonic()
        self.on_change()

    @property
    def takes_ids(self) -> bool:
        return self.engine is not None and self.engine.takes_ids

    def has_weights(self, identity: str) -> bool:
        """Whether it may go on with a reply that a server of that identity began."""
        return identity in ("", self.identity)

    async def request(self, call: Call, flight: Flight) -> Reply:
        if self.engine is None:
            raise Fault(f"{self.name} is away")
        flight.started = flight.heard = started = self.clock.monotonic()
        company, before = self.seated, len(flight.begun.output_ids if flight.begun else ())

        def see(so_far: Reply) -> None:
            if (tokens := len(so_far.output_ids) - before) > flight.tokens:
                # A proxy that holds a stream back sends all its chunks at once.
                self._has_streamed |= flight.tokens > 0 and self._silence(flight) > self.clock.tick
                self.tokens += tokens - flight.tokens
                flight.tokens = tokens
                flight.heard = self.last_reply = self.clock.monotonic()
                flight.on_growth(so_far)
            if flight.can_go_on and (self.is_leaving or not self.is_wanted()):
                raise Recalled

        watch = self._watch(flight, see, streams=self.engine.streams)
        try:
            async with asyncio.timeout(self._timeout(call)) as flight.deadline:
                self.flights[flight] = None
                reply = await self.engine.generate(call, flight.begun, watch)
        except TimeoutError:
            late = TimedOut(f"no reply after {self.clock.monotonic() - started:.0f} s")
            raise flight.ended_by or late from None
        finally:
            self.flights.pop(flight, None)
        await _join_the_batch()
        if self.swapped > started:  # it came too late to be disowned with the others
            raise Withdrawn(self.absence)
        if (tokens := len(reply.output_ids) - before) > 0:
            self.tokens += tokens - flight.tokens
            self.last_reply = self.clock.monotonic()
            self.capacity.saw_reply(self.last_reply - started, tokens, company, self.seated)
        return reply

    def end_stalled_requests(self) -> None:
        """Before its first token, silence tells something only where replies are seen to stream."""
        if (now := self.clock.monotonic()) < self._may_stall_at:
            return
        self._may_stall_at = min((e.heard for e in self.flights), default=now) + self.clock.stall
        for flight in self.flights:
            silence, usual = now - flight.heard, flight.interval * self.capacity.pace
            is_telling = flight.tokens or (self._has_streamed and flight.can_go_on)
            if is_telling and silence > max(flight.stall_seconds, _STALLED_CHUNKS * usual):
                flight.end(Stalled(f"no token for {silence:.0f} s"))

    def seen_load(self) -> Load | None:
        """A stream's first token comes at once, so one that has none is waiting its turn."""
        if not (self.engine and self.engine.streams and self._has_streamed and self.flights):
            return None
        silent = [flight for flight in self.flights if not flight.tokens]
        waiting = sum(self._silence(flight) > self.clock.tick for flight in silent)
        return Load(len(self.flights) - len(silent), waiting, 0)

    def give_up_requests(self) -> None:
        for flight in self.flights:
            flight.end()

    def withdraw(self, why: str, seconds: float = 0) -> None:
        """Its requests are made elsewhere, and it gets no new ones for so long."""
        self.distrust(why)
        for flight in self.flights:
            flight.end(Withdrawn(why))

    async def works(self) -> bool:
        """After a failed request: was it the request's fault, rather than the server's?"""
        return True

    async def is_healthy(self) -> bool:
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

    def _silence(self, flight: Flight) -> float:
        return self.clock.monotonic() - flight.heard

    def _watch(self, flight: Flight, see: Callable[[Reply], None], *, streams: bool) -> Watch:
        """Chunks come seldom, because each of SGLang's holds the whole reply so far. Behind a proxy
        that times out, and where there is no stream, a reply is asked for in parts."""
        pace, seconds = self.capacity.pace or self.clock.token, flight.chunk_seconds
        part_seconds = math.inf if streams else self.clock.unstreamed_part
        if patience := self.patience.seconds:
            seconds, part_seconds = min(seconds, patience / 16), min(part_seconds, patience / 2)
        most = max(SHORTEST_INTERVAL, int(part_seconds / pace)) if part_seconds < math.inf else None
        interval = min(max(SHORTEST_INTERVAL, int(seconds / pace)), _LONGEST_INTERVAL)
        flight.interval = most if most and not streams else interval
        return Watch(see, interval, most)

    def _timeout(self, call: Call) -> float | None:
        return self._request_timeout or 300 + call.max_tokens / 2


async def _join_the_batch() -> None:
    """Replies that came together are all read first, and then all judged and stored, which costs
    less CPU. A reply is in hand by now, so a cancellation is put off until the next wait."""
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        cast(asyncio.Task[object], asyncio.current_task()).cancel()
