"""One run's hold on an output: the lease, the log, its published state, and the tidying up."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from logging.handlers import RotatingFileHandler
from typing import Self

from draftset.errors import DraftsetError, StoppedEarly
from draftset.generation.dispatcher import Dispatcher
from draftset.generation.progress import Progress
from draftset.job import Job
from draftset.launch.launcher import launcher_for
from draftset.pipeline.log import logging_to
from draftset.pipeline.state import STATE_FILE, RunState, ServerState
from draftset.storage import Folder

logger = logging.getLogger(__name__)

_LOCAL_SECONDS = 0.5
_SHARED_SECONDS = 5


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """The journal reports a full disk. A traceback for each lost line would bury that."""


class Run:
    """Leaving the `with` block never awaits, as a cancelled flow's awaits are cancelled too."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.lease = job.store.lease()
        self.launcher = None if job.imported else launcher_for(job.recipe, job.family, job.api_key)
        self.state = RunState(token=self.lease.token, started=time.time(), updated=time.time())
        self.stop_at = job.recipe.schedule.stop_at(self.state.started)
        self._dispatcher: Dispatcher | None = None
        self._ended = threading.Event()
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        store = self.job.store
        with ExitStack() as exits:
            store.create()
            exits.enter_context(self.lease)
            exits.enter_context(self._logging())
            exits.enter_context(self._reporting())
            store.journal.seal()
            if not self.job.imported:
                store.write_note("recipe", self.job.recipe.without_server())
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._exits:
            if error is not None:
                self.stop_server()
                with suppress(DraftsetError):  # the journal keeps them for the next run
                    self.job.store.journal.seal()
            self.state.phase = "ended"
            self.state.exit_status, self.state.message = _ending(error, self.state.message)
            logger.debug("The run ended: %s", self.state.message)

    def enter(self, phase: str) -> None:
        self.state.phase = phase

    def stop_server(self) -> None:
        """Also one that a dead run left behind."""
        if self.launcher and not self.lease.is_lost and self.launcher.down():
            logger.info("Stopped the server.")

    @contextmanager
    def generating(self, dispatcher: Dispatcher, progress: dict[str, Progress]) -> Iterator[None]:
        self.enter("generating")
        self._dispatcher, self.state.progress = dispatcher, progress
        started = time.monotonic()
        try:
            yield
        finally:
            self._dispatcher = None
            self.state.generating_seconds = time.monotonic() - started

    def snapshot(self) -> RunState:
        state = self.state.model_copy(update={"updated": time.time()})
        if dispatcher := self._dispatcher:
            fleet = dispatcher.fleet
            state.phase = dispatcher.condition or state.phase
            state.servers = [
                ServerState(
                    name=s.name, in_flight=s.seated, limit=fleet.limit(s), absence=s.absence
                )
                for s in fleet.servers
            ]
        return state

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """Prefect drops log lines while its API is down, so a copy stays here."""
        folder = Folder(self.job.store.local)
        folder.write(STATE_FILE, self.snapshot().model_dump_json().encode())
        handler = _LogFile(folder.path("run.log"), "a", 10_000_000, 1, "utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        try:
            with logging_to(handler):
                yield
        finally:
            with suppress(OSError):
                handler.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        store = self.job.store
        places = (Folder(store.local), _LOCAL_SECONDS), (store.folder, _SHARED_SECONDS)
        threads = [threading.Thread(target=self._report, args=p, daemon=True) for p in places]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._ended.set()
            for thread in threads:
                thread.join(_SHARED_SECONDS)

    def _report(self, folder: Folder, interval: float) -> None:
        is_last = False
        while not self.lease.is_lost:
            with suppress(DraftsetError):
                folder.write(STATE_FILE, self.snapshot().model_dump_json().encode())
            if is_last:
                return
            is_last = self._ended.wait(interval)


def _ending(error: BaseException | None, summary: str) -> tuple[int, str]:
    if error is None:
        return 0, summary
    if isinstance(error, DraftsetError):
        return error.exit_status, str(error)
    if isinstance(error, Exception):
        return DraftsetError.exit_status, f"{type(error).__name__}: {error}"
    return StoppedEarly.exit_status, INTERRUPTED


INTERRUPTED = "Stopped on request. Replies are stored, and the next run goes on from here."
