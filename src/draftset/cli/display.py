"""A run in the terminal: a live table, or plain lines where there is no terminal."""

import logging
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner

from draftset.cli.tables import accounts_table, progress_lines, progress_table
from draftset.cli.terminal import safe
from draftset.errors import DraftsetError
from draftset.pipeline.log import logging_to
from draftset.pipeline.state import RunState, read_local_state
from draftset.store.store import Store

_PLAIN_SECONDS = 15


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A closed pager must not end a run."""
        self.quiet = True


class Display(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._out = _Console(highlight=False)
        self._err = _Console(highlight=False, stderr=True)
        self._state: RunState | None = None
        self._spinner = Spinner("dots")

    def say(self, text: str, style: str = "", *, is_error: bool = False) -> None:
        with suppress(OSError):  # the terminal was closed
            (self._err if is_error else self._out).print(safe(text, style), soft_wrap=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")

    @contextmanager
    def following(self, store: Store) -> Iterator[None]:
        """Prefect's own lines go to its UI only: a failed gate needs no traceback."""
        root = logging.getLogger()
        earlier, root.handlers = root.handlers, [logging.NullHandler()]
        done = threading.Event()
        follower = threading.Thread(
            target=self._follow, args=(store, time.time(), done), daemon=True
        )
        follower.start()
        try:
            with logging_to(self):
                yield
        finally:
            done.set()
            follower.join()
            root.handlers = earlier

    def close_with(self, summary: str, failure: DraftsetError | None) -> None:
        if self._state:
            if not self._out.is_terminal:
                self._say_progress(self._state)
            if self._state.accounts:
                with suppress(OSError):
                    self._out.print("", accounts_table(self._state.accounts), "")
        if failure and failure.__cause__:
            self.say("".join(traceback.format_exception(failure.__cause__)), is_error=True)
        self.say(str(failure or summary), is_error=bool(failure))

    def _follow(self, store: Store, since: float, done: threading.Event) -> None:
        said = time.monotonic()
        with (
            suppress(OSError),
            Live(console=self._out, transient=True, refresh_per_second=4) as live,
        ):
            is_last = False
            while not is_last:
                is_last = done.wait(0.5)
                with suppress(DraftsetError):
                    state = read_local_state(store)
                    self._state = state if state and state.started >= since else None
                if self._state and self._out.is_terminal:
                    live.update(self._render(self._state))
                elif (
                    self._state and self._state.servers and time.monotonic() - said > _PLAIN_SECONDS
                ):
                    said = time.monotonic()
                    self._say_progress(self._state)

    def _render(self, state: RunState) -> RenderableType:
        self._spinner.update(text=state.phase.capitalize())
        return (
            Group(progress_table(state.progress), self._spinner)
            if state.progress
            else self._spinner
        )

    def _say_progress(self, state: RunState) -> None:
        for line in progress_lines(state.progress):
            self.say(line)
