"""Replicas in fixed places: processes or a unit, here or on each of several hosts."""

import threading
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any, Protocol

from draftset.errors import DraftsetError
from draftset.launch.background import in_background
from draftset.launch.site import End, Replica

LOOK_SECONDS = 5


class Launcher(Protocol):
    """The servers of one box. Its methods do for that box what a `Site`'s do for all."""

    places: list[str]

    def describe(self, where: str) -> str: ...

    def up(self, place: str, keep: bool) -> Replica:
        """Find the place's server again, or start it."""

    def restart(self, replica: Replica) -> None: ...

    def look(self, replicas: Sequence[Replica]) -> list[Replica]: ...

    def stop(self, replicas: Sequence[Replica]) -> None: ...

    def down(self, asked: bool) -> bool: ...

    def standing(self) -> list[Replica]: ...

    def logs(self, lines: int) -> dict[str, str]: ...

    def close(self) -> None: ...


class Boxes:
    """A `Site` that asks its boxes side by side, so that none waits for one that is away."""

    def __init__(self, launchers: dict[str, Launcher]) -> None:
        """`launchers` are by their hosts' names."""
        self._launchers = launchers
        self._hosts = {place: host for host, each in launchers.items() for place in each.places}
        self.places = list(self._hosts)
        self.replicas = len(self.places)
        self._looks: dict[str, Future[list[Replica]]] = {}  # whose answers have not been taken
        self._away: set[str] = set()
        self._looking = threading.Lock()

    def describe(self) -> str:
        return next(iter(self._launchers.values())).describe(", ".join(self._launchers))

    def open(self, keep: bool = False) -> list[Replica]:
        return []

    def add(self, place: str = "", avoid: Collection[str] = (), keep: bool = False) -> Replica:
        return self._launcher_of(place).up(place, keep)

    def look(self, replicas: Sequence[Replica], in_use: Collection[str] = ()) -> list[Replica]:
        """A box that is slow to answer goes on being asked, and a later call takes its answer."""
        by_host = self._by_host(each for each in replicas if each.id not in in_use and not each.end)
        with self._looking:
            seen = self._take_answers()
            asked = {
                host: in_background(self._launchers[host].look, by_host[host])
                for host in by_host.keys() - self._looks.keys()
            }
            self._looks |= asked
        wait([asked[host] for host in asked.keys() - self._away], LOOK_SECONDS)
        with self._looking:
            seen |= self._take_answers()
            self._away |= self._looks.keys()
            for host in self._away & by_host.keys():
                silent = f"{host} does not answer"
                seen = {each.id: replace(each, detail=silent) for each in by_host[host]} | seen
        return [seen.get(each.id, each) for each in replicas]

    def give_back(self, replicas: Sequence[Replica], *, are_hung: bool = False) -> None:
        if are_hung:
            _results([in_background(self._launcher_of(e.place).restart, e) for e in replicas])
            return
        by_host = self._by_host(each for each in replicas if not each.is_kept)
        _results([in_background(self._launchers[host].stop, by_host[host]) for host in by_host])

    def down(self, asked: bool = False) -> bool:
        return any(_results([in_background(each.down, asked) for each in self._launchers.values()]))

    def standing(self) -> list[Replica]:
        """The replicas of a box that cannot be asked are TAKEN, unless no box can."""
        answers = {host: in_background(each.standing) for host, each in self._launchers.items()}
        errors, replicas = _errors_of_some(answers), []
        for host, answer in answers.items():
            if host not in errors:
                replicas += answer.result()
                continue
            lost = Replica("", "", 0, end=End.TAKEN, detail=f"{host} does not answer")
            for place in self._launchers[host].places:
                replicas.append(
                    replace(lost, id=place, name=place, place=place, cause=errors[host])
                )
        return replicas

    def logs(self, lines: int) -> dict[str, str]:
        answers = {host: in_background(each.logs, lines) for host, each in self._launchers.items()}
        errors = _errors_of_some(answers)
        return {
            place: errors[host] if host in errors else answers[host].result()[place]
            for place, host in self._hosts.items()
        }

    def close(self) -> None:
        for each in self._launchers.values():
            each.close()

    def _launcher_of(self, place: str) -> Launcher:
        return self._launchers[self._hosts[place]]

    def _by_host(self, replicas: Iterable[Replica]) -> dict[str, list[Replica]]:
        by_host: dict[str, list[Replica]] = {}
        for each in replicas:
            by_host.setdefault(self._hosts[each.place], []).append(each)
        return by_host

    def _take_answers(self) -> dict[str, Replica]:
        seen: dict[str, Replica] = {}
        for host in [host for host, look in self._looks.items() if look.done()]:
            try:
                seen |= {each.id: each for each in self._looks.pop(host).result()}
                self._away.discard(host)
            except DraftsetError:  # a dropped link is not a death
                self._away.add(host)
        return seen


def _results(work: list[Future[Any]]) -> list[Any]:
    """Once all of it has ended. The failures of several boxes are raised as one."""
    errors = [error for each in work if isinstance(error := each.exception(), DraftsetError)]
    if len(errors) > 1:
        errors[0].args = ("\n".join(map(str, errors)),)
    return [each.result() for each in work]


def _errors_of_some(answers: dict[str, Future[Any]]) -> dict[str, str]:
    """By host. They are raised if no box has answered."""
    errors = {host: each.exception() for host, each in answers.items()}
    if all(errors.values()):
        _results(list(answers.values()))
    return {host: str(error) for host, error in errors.items() if isinstance(error, DraftsetError)}
