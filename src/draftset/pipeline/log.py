"""Where a run's log lines go: the terminal, Prefect and a local file each attach a handler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    ours = logging.getLogger("draftset")
    ours.setLevel(logging.DEBUG)  # each handler has its own level
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
