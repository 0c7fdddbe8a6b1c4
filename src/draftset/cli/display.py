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

from draftset.cli.tables import ServersTable, accounts_table, progress_table
from draftset.cli.terminal import safe
from draftset.errors import Bug, DraftsetError
from draftset.generation.progress import PROGRESS_LOG
from draftset.pipeline.log import logging_to
from draftset.pipeline.state import RunState, read_local_state
from draftset.pipeline.summary import SUMMARY_LOG
from draftset.store.store import Store

_MOST_SERVERS = 12
_OTHER_LINES = 8  # headings, the spinner, and a little of the log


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
        """The summary comes after the table, and a terminal has the progress live."""
        if record.name != SUMMARY_LOG and not (
            record.name == PROGRESS_LOG and self._out.is_terminal
        ):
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

    def close_with(self, outcome: str | Exception) -> int:
        """Returns the exit status."""
        if self._state and self._state.accounts:
            with suppress(OSError):
                self._out.print(Group("", accounts_table(self._state.accounts), ""))
        if isinstance(outcome, str):
            self.say(outcome)
            return 0
        if isinstance(outcome, Bug) or not isinstance(outcome, DraftsetError):
            trace = traceback.format_exception(outcome.__cause__ or outcome)
            self.say("".join(trace), is_error=True)
        self.say("\n".join([str(outcome), *getattr(outcome, "__notes__", [])]), is_error=True)
        return getattr(outcome, "exit_status", DraftsetError.exit_status)

    def _follow(self, store: Store, since: float, done: threading.Event) -> None:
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

    def _render(self, state: RunState) -> RenderableType:
        self._spinner.update(text=state.phase.capitalize())
        parts: list[RenderableType] = [progress_table(state.progress)] if state.progress else []
        if state.servers:
            room = self._out.height - len(state.progress) - _OTHER_LINES
            most = max(2, min(_MOST_SERVERS, room))
            parts += [*[""] * len(parts), ServersTable(state.servers, most, whole_notes=False)]
        return Group(*parts, self._spinner)
