"""Where a run's log lines go: the terminal, Prefect and a local file each attach a handler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler

from draftset.store.store import Store


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """The journal reports a full disk. A traceback for each lost line would bury that."""


@contextmanager
def keeping_a_log(store: Store) -> Iterator[None]:
    """Prefect drops log lines while its API is down, so a copy stays here."""
    handler = _LogFile(store.local / "run.log", "a", 10_000_000, 1, "utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    try:
        with logging_to(handler):
            yield
    finally:
        with suppress(OSError):
            handler.close()


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    ours = logging.getLogger("draftset")
    ours.setLevel(logging.DEBUG)  # each handler has its own level
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
