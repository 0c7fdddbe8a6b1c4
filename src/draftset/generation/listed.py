"""Servers that someone else scales, and lists in a file."""

import asyncio
import logging

from draftset.clock import Clock
from draftset.errors import InputError
from draftset.generation.chores import Chores
from draftset.generation.members import Members
from draftset.generation.remote import RemoteServer
from draftset.servers.endpoints import Launch

logger = logging.getLogger(__name__)


class Listed:
    def __init__(self, launch: Launch, members: Members, chores: Chores, clock: Clock) -> None:
        self.servers: dict[str, RemoteServer] = {}
        self._launch = launch
        self._members = members
        self._chores = chores
        self._clock = clock
        self._leaving: dict[str, asyncio.Task[None]] = {}

    async def start(self) -> None:
        self._follow(await asyncio.to_thread(self._launch.listed))
        self._chores.start(self._keep_reading())

    async def _keep_reading(self) -> None:
        """A file that is being written looks short or broken, so two readings have to agree."""
        last: list[str] | str = ""
        complaint = ""
        while True:
            await asyncio.sleep(2 * self._clock.tick)
            read: list[str] | str
            try:
                read = await asyncio.to_thread(self._launch.listed)
            except InputError as error:
                read = str(error)
            if isinstance(read, list):
                earlier = last if isinstance(last, list) else list(self.servers)
                self._follow([*read, *(url for url in earlier if url in self.servers)])
                complaint = ""
            elif read == last != complaint:
                logger.warning("%s\n  The servers that it listed before stay in use.", read)
                complaint = read
            last = read

    def _follow(self, urls: list[str]) -> None:
        self._leaving = {url: task for url, task in self._leaving.items() if not task.done()}
        for url in urls:
            if url not in self.servers and url not in self._leaving:
                self.servers[url] = self._members.join(self._launch.endpoint(url))
        for url in sorted(self.servers.keys() - set(urls)):
            logger.info("%s is no longer listed, and its replies go on elsewhere.", url)
            self._leaving[url] = self._chores.start(self._members.let_go(self.servers.pop(url)))
