"""The Markdown of a run's artifacts. Whatever a dataset, model or server wrote stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from draftset.commands import Commands
from draftset.gates.account import Account, Example, Outcome
from draftset.gates.remarks import remarks
from draftset.generation.progress import ServerState
from draftset.pipeline.server_states import HEADINGS, cells_of, chosen, headline
from draftset.pipeline.state import RunState
from draftset.pipeline.summary import Summary
from draftset.prompts.selection import Selection
from draftset.release.card import markdown_text
from draftset.report.charts import reasoning_histogram
from draftset.servers.checkup import Checkup
from draftset.wording import counted

_WIDTH = 66  # the UI does not wrap a code block
_MOST_SERVERS = 250


class Page(NamedTuple):
    card: str  # the UI shows only its first line without a click
    data: str | float  # Markdown, or a percentage


def summary(summary: Summary) -> Page:
    rows = [
        (
            name,
            *(f"{count:,}" for count in (each.generated, each.refreshed, each.reused)),
            f"{each.new_tokens:,}",
            "" if each.rows is None else f"{each.rows:,}",
            each.gate or "not reached",
        )
        for name, each in summary.datasets.items()
    ]
    headings = "Dataset", "Generated", "Refreshed", "Reused", "New tokens", "Rows", "Gate"
    parts = [_message(str(summary.failure))] if summary.failure else []
    parts += [_text(line.strip()) for line in (summary.outcome, *summary.details) if line]
    parts += [_table(headings, rows)] if rows else []
    if summary.next_steps:
        parts += ["### What to do next", _message("\n".join(summary.next_steps))]
    return Page(_text(summary.headline), "\n\n".join(parts))


def progress(state: RunState, now: float, timezone: str) -> Page:
    parts = [f"{state.phase.capitalize()}, as of {_when(now, timezone)}"]
    parts += [f"**{_text(name)}**: {each.describe()}" for name, each in state.progress.items()]
    parts += [headline(state.servers)] if len(state.servers) > 1 else []
    done = sum(each.done for each in state.progress.values())
    total = sum(each.total for each in state.progress.values())
    share = min(1, done / total) if total else bool(state.progress)
    return Page(" · ".join(parts), round(100.0 * share, 1))


def servers(states: list[ServerState], seen: float, timezone: str, is_live: bool) -> Page:
    shown, rest = chosen(states, _MOST_SERVERS)
    columns = zip(HEADINGS, *map(cells_of, shown), strict=True)
    headings, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
    when = _when(seen, timezone)
    card = f"{headline(states)}, as of {when}" if is_live else f"Last seen at {when}."
    return Page(card, "\n\n".join(filter(None, [f"As of {when}.", _table(headings, rows), rest])))


def prompts(selections: list[Selection]) -> Page:
    parts = []
    for each in selections:
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in each.skipped.items())
        counts = f"Of {counted(each.read, 'row')} read, {each.selected:,} selected."
        lines = [counts, *([f"Skipped: {reasons}."] if reasons else []), *each.notes]
        parts += [f"## {_text(each.dataset)}", *map(_text, lines)]
    card = f"The columns used and ignored in {counted(len(selections), 'dataset')}."
    return Page(card, "\n\n".join(parts))


def probes(checkups: list[Checkup]) -> Page:
    parts = []
    for checkup in checkups:
        rows = [(probe.name, probe.outcome, probe.detail) for probe in checkup.probes]
        parts.append(f"## Probes {'failed' if checkup.failure else 'passed'}: {_text(checkup.url)}")
        parts.append(_table(("Probe", "Outcome", "Detail"), rows))
        if checkup.failure:
            parts.append(_message(checkup.failure))
    failed = [p.name for each in checkups for p in each.probes if p.outcome == "failed"]
    card = f"**Failed**: {_text(', '.join(dict.fromkeys(failed)))}." if failed else "Passed."
    return Page(card, "\n\n".join(parts))


def gates(name: str, account: Account, commands: Commands, can_rerun: bool) -> Page:
    failure, outcome = account.failure, account.outcome
    skipped, rejected = sum(account.skipped.values()), sum(account.rejected.values())
    so_far = "passed" if account.complete else "within it so far"
    rows = [
        (
            gate.reason,
            f"{gate.count:,}",
            f"{gate.share:.1%}",
            f"{gate.limit * 100:g}%",
            so_far if gate.passed else "FAILED",
        )
        for gate in account.gates
    ]
    parts = [
        f"## {_text(name)}: {outcome}",
        f"Of {counted(account.read, 'conversation')} read: {account.kept:,} kept, {rejected:,} "
        f"rejected, {account.pending:,} pending and {skipped:,} skipped.",
        _table(("Gate", "Rejected replies", "Share", "Limit", "Verdict"), rows),
    ]
    parts += map(_text, remarks(name, account))
    if failure:
        parts.append(_message(failure))
    elif can_rerun:
        parts += ["To rerun this dataset, rejects included:", _message(commands.rerun(name))]
    if account.replies.reasoning_tokens:
        parts += ["### Reasoning lengths", f"![Reasoning lengths]({reasoning_histogram(account)})"]
    if account.examples:
        parts += ["### Sample rejects", *map(_reject, account.examples)]
    left = counted(account.replies.missing, "conversation")
    cards = {
        Outcome.FAILED: f"**Failed.** {_text(failure.partition(chr(10))[0])}",
        Outcome.UNFINISHED: f"{_text(name)} is unfinished, with {left} to go.",
        Outcome.PASSED: f"{_text(name)} passed, with {counted(account.rows, 'row')}.",
    }
    return Page(cards[outcome], "\n\n".join(parts))


def report(card: str, parts: Iterable[str | Sequence[Sequence[str]]]) -> Page:
    """Each part is a paragraph, or a table whose first row is its headings."""
    drawn = (_text(each) if isinstance(each, str) else _table(each[0], each[1:]) for each in parts)
    return Page(_text(card), "\n\n".join(drawn))


def _when(moment: float, timezone: str) -> str:
    return f"{datetime.fromtimestamp(moment, ZoneInfo(timezone)):%H:%M:%S %Z on %d %b}"


def _reject(example: Example) -> str:
    fields = example.model_dump(include={"prompt", "reasoning", "content"})
    fields |= {"error": example.error} if example.error else {}
    lines = "\n".join(f"{label}: {text}" for label, text in fields.items()).splitlines()
    wrapped = "\n".join(textwrap.fill(line, _WIDTH) for line in lines)
    heading = _text(f"{example.reason}, sample {example.sample_id}, turn {example.turn}")
    return f"**{heading}**\n\n{_verbatim(wrapped)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """The UI would also make a link of a bare URL."""
    return markdown_text(text).replace("://", r"\://").replace("www.", r"www\.")


def _message(text: str) -> str:
    """One of ours. A line with a command or a path stays whole, to be copied."""
    lines = (
        line
        if re.search(r"(^|: +)(draftset |curl |\S+$)", line)
        else textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in text.splitlines()
    )
    return _verbatim("\n".join(lines))


def _verbatim(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
