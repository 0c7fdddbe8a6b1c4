"""Replicas in fixed places: processes or a unit, here or over ssh."""

import itertools
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from draftset.launch.launcher import Launcher
from draftset.launch.site import End, Replica


class Boxes:
    def __init__(self, launchers: dict[str, Launcher], gpus: int, api_key: str) -> None:
        self.places = list(launchers)
        self.replicas = len(launchers)
        self._launchers = launchers
        self._gpus = gpus
        self._api_key = api_key
        self._lives = itertools.count(1)

    def describe(self) -> str:
        return "\n".join(each.describe() for each in self._launchers.values())

    def open(self, keep: bool = False) -> list[Replica]:
        return []

    def add(self, place: str = "", avoid: Collection[str] = (), keep: bool = False) -> Replica:
        return self._replica(place, self._launchers[place].up(keep))

    def look(self, replicas: Sequence[Replica], in_use: Collection[str] = ()) -> list[Replica]:
        return [each if each.id in in_use else self._look_at(each) for each in replicas]

    def give_back(self, replicas: Sequence[Replica], *, are_hung: bool = False) -> None:
        for each in replicas:
            if are_hung:
                self._launchers[each.place].restart()
            else:
                self._launchers[each.place].down()

    def down(self, asked: bool = False) -> bool:
        return any([each.down(asked) for each in self._launchers.values()])  # noqa: C419

    def standing(self) -> list[Replica]:
        urls = {place: each.standing_url() for place, each in self._launchers.items()}
        return [self._replica(place, url) for place, url in urls.items() if url]

    def logs(self, lines: int) -> dict[str, str]:
        return {place: each.logs(lines) for place, each in self._launchers.items()}

    def close(self) -> None:
        for each in self._launchers.values():
            each.close()

    def _replica(self, place: str, url: str) -> Replica:
        life = str(next(self._lives))
        return Replica(life, place, self._gpus, place, time.time(), url=url, api_key=self._api_key)

    def _look_at(self, replica: Replica) -> Replica:
        cause = self._launchers[replica.place].death()
        return replica if cause is None else replace(replica, end=End.DIED, cause=cause)
