"""Which Prefect state stands for each way that a task or a run can end."""

from typing import Any

from prefect import State
from prefect.states import Cancelled, Completed, Failed
from prefect.transactions import get_transaction

from draftset.errors import (
    DraftsetError,
    InputError,
    StopCause,
    Stopped,
    StoppedEarly,
    TransientError,
)
from draftset.gates.account import Account, Outcome
from draftset.pipeline.summary import Summary


class Sealed:
    """A task's outcome. Prefect looks inside models and collections, and would draw an edge from
    every task whose result held the same object, such as a dataset's name."""

    def __init__(self, outcome: object) -> None:
        self.outcome = outcome


def task_state(outcome: object) -> State[Sealed]:
    """A stopped task counts as completed, because the gates still follow it."""
    data = Sealed(outcome)
    match outcome:
        case TransientError():
            raise outcome  # for Prefect to retry
        case StoppedEarly():
            return _uncached(Completed(name="Stopped", message=_line(str(outcome)), data=data))
        case DraftsetError():
            return Failed(message=_line(str(outcome)), data=data)
        case Account(outcome=Outcome.FAILED):
            return Failed(message=_line(outcome.failure), data=data)
        case Account(outcome=Outcome.UNFINISHED):
            return _uncached(Completed(name="Unfinished", data=data))
    return Completed(data=data)


def final_state(summary: Summary) -> State[Any]:
    """Its data is the summary's text, or the failure with the rest of the summary as notes."""
    if (failure := summary.failure) is None:
        return Completed(message=summary.headline, data=summary.text)
    message = _line(summary.text)
    if isinstance(failure, StoppedEarly):
        was_asked = isinstance(failure, Stopped) and failure.cause is StopCause.REQUEST
        return Cancelled(name=None if was_asked else "Stopped", message=message, data=failure)
    name = "BadInput" if isinstance(failure, InputError) else None
    return Failed(name=name, message=message, data=failure)


def _uncached(state: State[Any]) -> State[Any]:
    if transaction := get_transaction():
        transaction.write_on_commit = False
    return state


def _line(text: str) -> str:
    """Prefect logs a state's message as a Python literal, where a new line would show as \\n."""
    return " · ".join(line.strip() for line in text.splitlines())
