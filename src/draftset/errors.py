"""Failures that a user can act on. Each message says what happened, where, and what to do."""

from enum import StrEnum


class DraftsetError(Exception):
    """A probe, a gate or the run failed."""

    exit_status = 1


class InputError(DraftsetError):
    """The recipe, a flag or a prompt source is wrong."""

    exit_status = 2


class StoppedEarly(DraftsetError):
    """The run ended before it was done, and nothing is lost: run it again to go on."""

    exit_status = 3


class TransientError(DraftsetError):
    """Storage or the network failed in a way that may pass. Only these are retried by Prefect."""


class Bug(DraftsetError):
    """Stands for any other exception, which is its `__cause__`."""


class StopCause(StrEnum):
    REQUEST = "Stopped on request."
    SUSPENSION = "Suspended in Prefect."
    DEADLINE = "Stopped at the deadline."
    NO_SERVER = "Stopped, because no server could be used."
    LOST_LEASE = "Stopped, because another run took over the output."
    OUTPUT_IN_USE = "Another run is using this output."
    UNFINISHED = "The store does not have every reply yet."

    @property
    def was_asked_for(self) -> bool:
        return self in (StopCause.REQUEST, StopCause.SUSPENSION)

    @property
    def needs_attention(self) -> bool:
        return self in (StopCause.NO_SERVER, StopCause.LOST_LEASE)


class Stopped(StoppedEarly):
    def __init__(self, cause: StopCause, *details: str) -> None:
        super().__init__(cause, *details)
        self.cause = cause

    def __str__(self) -> str:
        return "\n  ".join(self.args)
