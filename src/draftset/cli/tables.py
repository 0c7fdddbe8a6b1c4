"""A run's progress, servers and accounts, as tables that fit the terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from draftset.cli.terminal import printable, safe
from draftset.gates.account import Account, Outcome
from draftset.generation.progress import Progress, ServerState, Stage
from draftset.pipeline.server_states import HEADINGS, cells_of, chosen, headline
from draftset.wording import duration

_BAR = 12
_COLOURS = {Outcome.PASSED: "green", Outcome.FAILED: "red", Outcome.UNFINISHED: "yellow"}
_STAGE_COLOURS = {Stage.IN_USE: "green", Stage.AWAY: "red", Stage.LEAVING: "yellow"}


class Table:
    """A name is never broken: where it would not fit beside its numbers, it stands above them."""

    def __init__(
        self, headings: list[str], rows: dict[str, list[str | Text]], corner: str = "Dataset"
    ) -> None:
        self._headings = headings
        self._rows = rows
        self._corner = corner

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        columns = zip(self._headings, *self._rows.values(), strict=True)
        widths = [max(map(len, column)) + 1 for column in columns]
        if sum(widths) + len(widths) + len(self._corner) <= options.max_width:
            widths = [width + 1 for width in widths]
        names = max(cell_len(name) for name in (self._corner, *self._rows))
        room = max(0, min(names, options.max_width - sum(widths)))

        def line(name: str, cells: list[str] | list[str | Text], style: str = "") -> Iterator[Text]:
            text = safe(name, style)
            if cell_len(name) > room:
                yield from [text] if name else []
                text = Text("", style)
            text.pad_right(room - text.cell_len)
            for cell, width in zip(cells, widths, strict=True):
                text.append(" " * (width - len(cell))).append(cell)
            yield text

        yield from line(self._corner if room >= len(self._corner) else "", self._headings, "bold")
        yield Text("─" * min(options.max_width, room + sum(widths)))
        for name, cells in self._rows.items():
            yield from line(name, cells)


class ServersTable:
    """One line a server, cut to the terminal's width unless its notes are to be whole."""

    def __init__(self, servers: list[ServerState], most: int, *, whole_notes: bool) -> None:
        self._servers = servers
        self._most = most
        self._whole_notes = whole_notes

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        shown, rest = chosen(self._servers, self._most)
        rows = [[printable(cell) for cell in cells_of(each)] for each in shown]
        widths = [
            max(cell_len(heading), *map(cell_len, column)) if any(column) else 0
            for heading, *column in zip(HEADINGS, *rows, strict=True)
        ]

        def line(row: Sequence[str], style: str = "", colour: str = "") -> Text:
            text = Text("", style)
            for place, (cell, width) in enumerate(zip(row[:-1], widths, strict=False)):
                if width:
                    gap = " " * (width - cell_len(cell))
                    text.append(cell + gap if place < 2 else gap + cell, colour * (place == 1))
                    text.append("  ")
            text.append(row[-1] if widths[-1] else "").rstrip()
            return text

        if len(self._servers) > 1:
            yield Text(headline(self._servers))
        yield _cut(line(HEADINGS, "bold"), options)
        for server, row in zip(shown, rows, strict=True):
            text = line(row, colour=_STAGE_COLOURS.get(server.stage, ""))
            if self._whole_notes and text.cell_len > options.max_width and row[-1]:
                yield line([*row[:-1], ""], colour=_STAGE_COLOURS.get(server.stage, ""))
                yield safe(textwrap.indent(server.absence or server.detail, "  "))
            else:
                yield _cut(text, options)
        if rest:
            yield Text(rest, "dim")


def _cut(text: Text, options: ConsoleOptions) -> Text:
    text.truncate(options.max_width, overflow="ellipsis")
    return text


def progress_table(progress: dict[str, Progress]) -> Table:
    headings = ["", "Done", "In flight", "Rejected", "Tokens/s", "Time left"]
    return Table(headings, {name: _progress_cells(each) for name, each in progress.items()})


def accounts_table(accounts: dict[str, Account]) -> Table:
    headings = ["Read", "Skipped", "Kept", "Rejected", "Pending", "Rows", "Tokens", "Gates"]
    return Table(headings, {name: _account_cells(each) for name, each in accounts.items()})


def _progress_cells(progress: Progress) -> list[str | Text]:
    filled = _BAR * progress.done // progress.total if progress.total else _BAR
    left = "-" if progress.seconds_left is None else duration(progress.seconds_left)
    return [
        Text.assemble(("━" * filled, "green"), ("─" * (_BAR - filled), "dim")),
        f"{progress.done:,}/{progress.total:,}",
        f"{progress.in_flight:,}",
        f"{progress.rejected:,}",
        f"{progress.tokens_per_second:,.0f}" if progress.tokens_per_second else "-",
        "tripped" if progress.tripped else left,
    ]


def _account_cells(account: Account) -> list[str | Text]:
    skipped, rejected = sum(account.skipped.values()), sum(account.rejected.values())
    counts = account.read, skipped, account.kept, rejected, account.pending, account.rows
    numbers = (f"{n:,}" for n in (*counts, account.replies.supervised_tokens))
    return [*numbers, Text(account.outcome, _COLOURS[account.outcome])]
