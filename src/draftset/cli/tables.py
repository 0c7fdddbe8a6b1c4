"""A run's progress and accounts, as tables and as plain lines."""

from collections.abc import Iterable
from datetime import timedelta

from rich import box
from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from draftset.cli.terminal import safe
from draftset.gates.account import Account
from draftset.generation.progress import Progress


def progress_table(progress: dict[str, Progress]) -> Table:
    table = _table("", "Done", "In flight", "Rejected", "Tokens/s", "Time left")
    for name, each in progress.items():
        bar = ProgressBar(each.total or 1, each.done if each.total else 1, width=16)
        _add_row(table, name, [bar, *_progress_cells(each)])
    return table


def progress_lines(progress: dict[str, Progress]) -> list[str]:
    return [
        "{}: {} done, {} in flight, {} rejected, {} tokens/s, time left {}".format(
            name, *_progress_cells(each)
        )
        for name, each in progress.items()
    ]


def accounts_table(accounts: dict[str, Account]) -> Table:
    table = _table("Read", "Skipped", "Kept", "Rejected", "Pending", "Rows", "Tokens", "Gates")
    for name, each in accounts.items():
        skipped, rejected = sum(each.skipped.values()), sum(each.rejected.values())
        counts = each.read, skipped, each.kept, rejected, each.pending, each.rows
        numbers = (f"{n:,}" for n in (*counts, each.replies.supervised_tokens))
        verdict = safe("failed", "red") if each.failure else safe("passed", "green")
        _add_row(table, name, [*numbers, verdict])
    return table


def _progress_cells(progress: Progress) -> list[str]:
    left = "-" if progress.seconds_left is None else timedelta(seconds=round(progress.seconds_left))
    return [
        f"{progress.done:,}/{progress.total:,}",
        f"{progress.in_flight:,}",
        f"{progress.rejected:,}",
        f"{progress.tokens_per_second:,.0f}",
        "tripped" if progress.tripped else str(left),
    ]


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Dataset", overflow="fold")
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _add_row(table: Table, name: str, cells: Iterable[RenderableType]) -> None:
    table.add_row(safe(name), *cells)
