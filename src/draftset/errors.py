"""Failures that a user can act on. Each message says what happened, where, and what to do."""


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
