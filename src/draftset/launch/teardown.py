"""Keeps a launch and its teardown in order when they run on different threads."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from draftset.errors import DraftsetError, StoppedEarly

# Prefect kills a cancelled run after 30 s.
BUDGET = 24
log = logging.getLogger(__name__)


class Teardown:
    """A cancelled run cannot stop the thread that is launching, so that thread is told here."""

    def __init__(self) -> None:
        self._launching: dict[str, threading.Lock] = {}
        self._steps = 0  # under way
        self._changed = threading.Condition()
        self._cancelled = threading.Event()

    @contextlib.contextmanager
    def launch(self, place: str = "") -> Iterator[threading.Event]:
        """One at a time in a place. The event is set by any teardown that begins after this."""
        cancelled = self._cancelled
        with self._launching.setdefault(place, threading.Lock()):
            yield cancelled

    @contextlib.contextmanager
    def unless(self, cancelled: threading.Event) -> Iterator[None]:
        """A step that a teardown either prevents or waits for."""
        with self._changed:
            if cancelled.is_set():
                raise StoppedEarly("The launch was cancelled.")
            self._steps += 1
        try:
            yield
        finally:
            with self._changed:
                self._steps -= 1
                self._changed.notify_all()

    def run(self, stop: Callable[[Callable[[], float]], bool], asked: bool) -> bool:
        """Call `stop` with a clock of the seconds that it has left."""
        deadline = time.monotonic() + BUDGET
        cancelled, self._cancelled = self._cancelled, threading.Event()
        cancelled.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._steps, BUDGET / 3)
        try:
            return stop(lambda: max(0.1, deadline - time.monotonic()))
        except DraftsetError as error:
            if asked:
                raise
            log.warning("%s\n  If a server is still running, use: draftset server down", error)
            return False
