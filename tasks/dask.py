"""A Dask cluster for the CPU-heavy tasks."""

import logging
import socket
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from prefect.settings import PREFECT_API_URL

import draftset
from draftset.errors import DraftsetError, InputError
from draftset.storage import Folder

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


@contextmanager
def dask_runner(scheduler: str, store: Folder) -> Iterator[Any]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise InputError("The recipe sets `dask`: install draftset's `dask` extra.") from error
    with ExitStack() as stack:
        try:
            runner = DaskTaskRunner(address=scheduler, client_kwargs={"timeout": _CONNECT_SECONDS})
            client = stack.enter_context(runner).client
        except (OSError, ValueError) as error:
            raise DraftsetError(
                f"Cannot reach the Dask scheduler {scheduler}: {error}\n"
                "  Check the recipe's `dask`, or remove it to do the work on this machine."
            ) from error
        _require_fit_workers(client, store)
        yield runner


def _require_fit_workers(client: Any, store: Folder) -> None:
    """A worker with a disk of its own would find no replies, and report them all as missing."""
    marker = f".dask-{uuid.uuid4().hex}"
    store.write(marker, b"")
    try:
        facts = draftset.__version__, store, marker, PREFECT_API_URL.value()
        problems = client.run(_unfitness, *facts, on_error="return")
    except ImportError as error:
        problems = {"of this cluster": error}
    finally:
        store.remove(marker)
    if not problems:
        logger.warning("The Dask cluster has no workers yet. The run waits for one.")
    for worker, problem in problems.items():
        if problem:
            raise InputError(
                f"The Dask worker {worker} cannot be used: {problem}\n  Every worker needs this "
                "draftset, the same storage, and a PREFECT_API_URL here that it can reach."
            )


def _unfitness(version: str, store: Folder, marker: str, api_url: str) -> str:
    if draftset.__version__ != version:
        return f"it has draftset {draftset.__version__}, and this is {version}."
    if not store.exists(marker):
        return f"it cannot see {store}."
    api = urlsplit(api_url)
    try:
        port = api.port or socket.getservbyname(api.scheme)
        socket.create_connection((api.hostname, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return f"it cannot reach the Prefect API on {api.hostname}: {error}."
    return ""
