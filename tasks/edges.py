"""Calling a task so that the UI draws the edges that are real, and no others.

Left to itself, Prefect walks every argument and draws an edge from any task whose result held the
same object, an empty string or a dataset's name included.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

from prefect import Task
from prefect.utilities.annotations import quote
from prefect.utilities.engine import get_state_for_result

from draftset.gates.account import Account
from draftset.ledger.plan import Plan
from draftset.pipeline.bring_up import Addresses
from draftset.pipeline.publishing import Published
from draftset.prompts.prepare import Prepared
from draftset.prompts.selection import Selection
from draftset.release.scatter import Scattered
from draftset.servers.checkup import Checkup

R = TypeVar("R")

# Prefect knows a result by its address, which any other object may come to have.
_RESULTS = (Prepared, Selection, Plan, Addresses, Checkup, Account, Scattered, Published)


def call(task: Task[..., R], wait_for: Any = None, **arguments: Any) -> R:
    """Edges come from the tasks that returned the records in `arguments` and `wait_for`."""
    found = map(get_state_for_result, _records([wait_for, arguments]))
    # Prefect reads the result of each state that it waits for, and has not kept these states'.
    upstream = {s.id: s.model_copy(update={"data": True}) for s, _ in filter(None, found)}
    quoted = {name: quote(value) for name, value in arguments.items()}
    return task(**quoted, wait_for=list(upstream.values()))


def _records(value: Any) -> Iterator[object]:
    if isinstance(value, _RESULTS):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _records(item)
