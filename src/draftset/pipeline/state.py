"""What a run says of itself, for `draftset status` and the progress display."""

from pydantic import BaseModel

from draftset.gates.account import Account
from draftset.generation.progress import Progress
from draftset.storage import Folder
from draftset.store.store import Store

STATE_FILE = "run.json"


class ServerState(BaseModel):
    name: str
    in_flight: int
    limit: int
    absence: str


class RunState(BaseModel):
    token: str  # of its lease
    started: float
    updated: float
    phase: str = "starting"
    progress: dict[str, Progress] = {}
    servers: list[ServerState] = []
    generating_seconds: float = 0
    accounts: dict[str, Account] = {}
    exit_status: int | None = None  # None until it ends, and for good if it is killed
    message: str = ""


def read_state(store: Store) -> RunState | None:
    """The run's own machine has a fresher copy than S3."""
    states = filter(None, [read_local_state(store), _read(store.folder)])
    return max(states, key=lambda state: state.updated, default=None)


def read_local_state(store: Store) -> RunState | None:
    return _read(Folder(store.local))


def _read(folder: Folder) -> RunState | None:
    data = folder.read(STATE_FILE)
    return RunState.model_validate_json(data) if data else None
