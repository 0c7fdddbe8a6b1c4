"""Setting aside a server whose replies stand out or whose model has changed, and disowning the
replies that it spoiled."""

import asyncio
from collections import Counter
from collections.abc import Callable

from draftset.clock import Clock
from draftset.generation.fleet import Fleet
from draftset.generation.server import Server
from draftset.generation.standouts import Standouts
from draftset.records import Origin
from draftset.store.attempts import AttemptHead
from draftset.store.disowned import Disowned, Period
from draftset.store.store import Store
from draftset.wording import duration


class Oversight:
    def __init__(self, fleet: Fleet, store: Store, clock: Clock) -> None:
        self.standouts = Standouts()
        self.notices: list[str] = []
        self.on_disown: Callable[[Period], None] = lambda period: None
        self.unprobed: list[Server] = []  # of those that were set aside
        self._fleet = fleet
        self._store = store
        self._clock = clock
        self._started = clock.now()
        self._unsaved: list[Period] = []
        self._disowned = Disowned()  # in this run
        self._saving = asyncio.Lock()
        self._offences: Counter[str] = Counter()

    def saw_reject(self, server: Server, place: int, reason: str, limit: float) -> None:
        self.standouts.reject(server.name, place, reason, limit)
        self._review(server)

    def review(self) -> None:
        """The other servers' replies settle a case too, so this is called now and then."""
        fleet = self._fleet
        if fleet.blamed and fleet.present and all(s.name in fleet.blamed for s in fleet.present):
            fleet.blamed = frozenset()  # with nowhere else to go, their rejects are the dataset's
        suspected = self.standouts.suspected
        for server in fleet.servers:
            if server.name in suspected:
                self._review(server)
        fleet.held = self.standouts.held

    def excuses(self, server: Server) -> bool:
        """Takes a reject. True if it is disowned, because its server has been blamed."""
        if is_blamed := server.name in self._fleet.blamed:
            self._disown(server, self._started, rejects_only=True)
        return is_blamed

    def disowns(self, origin: AttemptHead | Origin, ended: float, is_reject: bool = False) -> bool:
        """A reply that has moved can lose its earlier part while the rest is being made."""
        return self._disowned.holds(origin, ended, is_reject=is_reject)

    def saw_swap(self, server: Server, since: float, difference: str) -> None:
        self._disown(server, since, rejects_only=False)
        self.notices.append(
            f"{server.name} changed in mid-run: it has {difference}. Its replies of the last "
            f"{duration(self._clock.now() - since)} are not used, and are made again."
        )

    async def save(self) -> None:
        async with self._saving:
            if periods := list(self._unsaved):
                await asyncio.to_thread(self._store.disown, periods)
                del self._unsaved[: len(periods)]

    def save_at_once(self) -> None:
        if self._unsaved:
            self._store.disown(self._unsaved)

    def _review(self, server: Server) -> None:
        fleet = self._fleet
        names = (each.name for each in fleet.servers if each.engine and each is not server)
        if why := self.standouts.review(server.name, (n for n in names if n not in fleet.blamed)):
            self._set_aside(server, why)
        fleet.held = self.standouts.held

    def _set_aside(self, server: Server, why: str) -> None:
        self._fleet.blamed |= {server.name}
        self.standouts.forget(server.name)
        self._disown(server, self._started, rejects_only=True)
        server.withdraw(why, self._clock.probation * 2 ** self._offences[server.name])
        self.unprobed.append(server)
        self._offences[server.name] += 1
        if self._offences[server.name] == 1:
            self.notices.append(
                f"{server.name} was set aside, and its rejects are made again. {why}"
            )

    def _disown(self, server: Server, since: float, *, rejects_only: bool) -> None:
        now = self._clock.now()
        period = Period(server=server.name, since=since, until=now, rejects_only=rejects_only)
        self._unsaved.append(period)
        self._disowned = self._disowned.including([period])
        self.on_disown(period)
