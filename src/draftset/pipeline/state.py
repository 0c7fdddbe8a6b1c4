"""What a run says of itself, for `draftset status`, the terminal and the next run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from draftset.clock import Clock
from draftset.errors import DraftsetError, StoppedEarly
from draftset.gates.account import Account
from draftset.generation.progress import Activity
from draftset.release.manifest import GpuHours
from draftset.storage import Folder
from draftset.store.lease import Lease
from draftset.store.notes import read_note
from draftset.store.store import Store

_NOTE = "run"
_LOCAL_SECONDS = 0.5
_SHARED_SECONDS = 5


class Ending(StrEnum):
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    DIED = "died"


class RunState(Activity):
    token: str  # of its lease
    id: str = ""  # Prefect's, which a resumed run shares with the one that was suspended
    started: float
    updated: float
    refresh_until: dict[str, float] = {}
    open_rounds: dict[str, float] = {}  # by dataset: those that a run began and did not finish
    runs_without_release: int = 0  # in a row, this one included once it has ended
    recipe_was_changed: bool = False  # the stored one, by a run's flags
    gpu_hours: GpuHours = GpuHours()
    accounts: dict[str, Account] = {}
    exit_status: int | None = None  # None until it ends, and for good if it is killed
    message: str = ""

    @property
    def ending(self) -> Ending:
        """Of a run that no longer holds the lease."""
        endings = {None: Ending.DIED, 0: Ending.DONE, StoppedEarly.exit_status: Ending.STOPPED}
        return endings.get(self.exit_status, Ending.FAILED)


def read_state(store: Store) -> RunState | None:
    """The run's own machine has a fresher copy than S3."""
    states = filter(None, [read_local_state(store), _read(store.folder)])
    return max(states, key=lambda state: state.updated, default=None)


def read_local_state(store: Store) -> RunState | None:
    return _read(Folder(store.local))


def _read(folder: Folder) -> RunState | None:
    return read_note(folder, _NOTE, RunState)


@contextmanager
def sharing_state(state: RunState, store: Store, lease: Lease, clock: Clock) -> Iterator[None]:
    ended, local = threading.Event(), Folder(store.local)

    def write(folder: Folder) -> None:
        state.updated = clock.now()
        folder.write(f"{_NOTE}.json", state.model_dump_json().encode())

    def keep_writing(folder: Folder, interval: float) -> None:
        is_last = False
        while lease.is_ours():
            with suppress(DraftsetError):
                write(folder)
            if is_last:
                return
            is_last = ended.wait(interval)

    write(local)  # here, so that a folder that cannot be written fails the run
    places = (local, _LOCAL_SECONDS), (store.folder, _SHARED_SECONDS)
    threads = [threading.Thread(target=keep_writing, args=each, daemon=True) for each in places]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join(_SHARED_SECONDS)
