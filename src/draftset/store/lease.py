"""A lease: one writer at a time, across machines, on any storage with an exclusive create.

The files are numbered, and the highest is the lease. Taking it over means creating the next
number, which only one contender can do.
"""

import asyncio
import logging
import os
import re
import socket
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.storage import Folder

logger = logging.getLogger(__name__)

LIFETIME = 300.0
_POLL_SECONDS = 2
_LOOKS_AT_A_TORN_FILE = 5

_given_up: set[str] = set()  # by this process, which storage may have been too broken to hear


class Holder(BaseModel):
    token: str
    host: str
    machine: str
    pid: int
    process_started: float
    since: float
    expires: float

    @property
    def is_alive(self) -> bool:
        if self.token in _given_up:
            return False
        if self.expires == 0 or self.machine != _machine():
            return self.expires > time.time()
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.process_started) < 2
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        return False

    def __str__(self) -> str:
        since = datetime.fromtimestamp(self.since).astimezone()
        return f"process {self.pid} on {self.host}, since {since:%Y-%m-%d %H:%M %Z}"


class Lease:
    def __init__(self, folder: Folder, lifetime: float = LIFETIME) -> None:
        self.token = uuid.uuid4().hex
        self.is_lost = False
        self._folder = folder
        self._lifetime = lifetime
        self._name = ""
        self._since = time.time()
        self._renewed = time.time()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    @property
    def is_held(self) -> bool:
        """By this very object."""
        return self._renewer.is_alive() and not (self._released.is_set() or self.is_lost)

    def holder(self) -> Holder | None:
        """Who holds it now, if anyone."""
        holder = self._newest()[1]
        return holder if holder and holder.is_alive else None

    async def take(self, held: ExitStack, patience: float) -> None:
        """Enter it on `held`, waiting up to so many seconds for another holder to let go."""
        while True:
            try:
                held.enter_context(self)
                return
            except Stopped:
                if patience <= 0:
                    raise
            patience -= _POLL_SECONDS
            await asyncio.sleep(_POLL_SECONDS)

    def __enter__(self) -> Self:
        while True:
            number, holder = self._newest()
            self._name = f"{number:08d}.json"
            if holder and holder.token == self.token:
                break
            if holder and holder.is_alive:
                raise Stopped(
                    StopCause.OUTPUT_IN_USE,
                    f"It is {holder}. Wait for it or stop it.",
                    f"If its machine died, the lease ends in {self._lifetime / 60:.0f} minutes.",
                )
            self._folder.create(f"{number + 1:08d}.json", self._claim(self._lifetime))
        with suppress(DraftsetError):  # the lease is ours either way
            self._folder.remove_files([name for name in self._names() if name < self._name])
        self._renewed = time.time()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        _given_up.add(self.token)
        with suppress(DraftsetError):  # it will expire
            if self.is_ours():
                self._folder.write(self._name, self._claim(None))

    def check(self) -> None:
        holder = self._newest()[1]
        if holder is None or holder.token != self.token:
            self.is_lost = True
            raise Stopped(StopCause.LOST_LEASE)

    def is_ours(self) -> bool:
        """Cheap while it is renewed. After a gap, such as a frozen process, it asks the storage."""
        if not self.is_lost and time.time() - self._renewed > self._lifetime / 2:
            with suppress(DraftsetError):
                self.check()
        return not self.is_lost

    def _keep_renewing(self) -> None:
        while not self.is_lost and not self._released.wait(self._lifetime / 10):
            try:
                self.check()
                self._folder.write(self._name, self._claim(self._lifetime))
                self._renewed = time.time()
            except DraftsetError as error:
                logger.warning("Could not renew the lease. %s", error)

    def _newest(self) -> tuple[int, Holder | None]:
        looks = 0
        while names := self._names():
            data = self._folder.read(names[-1])
            if data is None:
                continue  # a new holder has tidied up
            number = int(Path(names[-1]).stem)
            with suppress(ValidationError):
                return number, Holder.model_validate_json(data)
            if (looks := looks + 1) == _LOOKS_AT_A_TORN_FILE:
                return number, None  # by a power failure, which its holder did not survive
            time.sleep(0.25)  # without hard links, a new lease is empty for a moment
        return 0, None

    def _names(self) -> list[str]:
        return [name for name in self._folder.names() if re.fullmatch(r"\d{8}\.json", name)]

    def _claim(self, seconds: float | None) -> bytes:
        holder = Holder(
            token=self.token,
            host=socket.gethostname(),
            machine=_machine(),
            pid=os.getpid(),
            process_started=psutil.Process().create_time(),
            since=self._since,
            expires=0 if seconds is None else time.time() + seconds,
        )
        return holder.model_dump_json().encode()


def _machine() -> str:
    """The same for two processes only if each can see the other's pid."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
        parts.append(Path("/etc/machine-id").read_text().strip()[:8])
    return " ".join(parts)
