"""What all tasks share: which failures are retried, and how results are cached."""

from collections.abc import Callable
from typing import Any

from prefect import State
from prefect.cache_policies import NO_CACHE

import draftset
from draftset.digest import digest
from draftset.errors import TransientError


def _is_transient(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


RETRIED: dict[str, Any] = {
    "retries": 3,
    "retry_delay_seconds": [2, 20, 120],
    "retry_condition_fn": _is_transient,
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


def cached_by(inputs: Callable[..., object]) -> dict[str, Any]:
    """`inputs` takes the task's arguments and gives all that its result depends on, or None when
    no earlier result may be trusted."""

    def key(context: object, parameters: dict[str, Any]) -> str | None:
        value = inputs(**parameters)
        return None if value is None else digest(draftset.__version__, inputs.__name__, value)

    options = RETRIED | {"cache_key_fn": key, "persist_result": True}
    del options["cache_policy"]
    return options
