"""The Markdown of a run's artifacts. Whatever a dataset, model or server wrote stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from datetime import timedelta

from draftset.ledger.account import Account, Example
from draftset.pipeline.state import RunState
from draftset.release.card import markdown_text
from draftset.report.charts import reasoning_histogram
from draftset.servers.checkup import Checkup

_WIDTH = 110  # the UI does not wrap a code block


def progress_page(state: RunState) -> tuple[float, str]:
    """The percentage of conversations done, and the table under it."""
    headings = "Dataset", "Done", "In flight", "Rejected", "Tokens/s", "Time left"
    rows = [
        (
            name,
            f"{each.done:,} of {each.total:,}",
            f"{each.in_flight:,}",
            f"{each.rejected:,}",
            f"{each.tokens_per_second:,.0f}",
            "tripped" if each.tripped else _duration(each.seconds_left),
        )
        for name, each in state.progress.items()
    ]
    done = sum(each.done for each in state.progress.values())
    total = sum(each.total for each in state.progress.values())
    waiting = f"{state.phase.capitalize()}.\n\n" if state.servers else ""
    return round(100 * min(1, done / (total or 1)), 1), waiting + _table(headings, rows)


def probes_page(checkups: list[Checkup]) -> str:
    parts = []
    for checkup in checkups:
        rows = [(probe.name, probe.outcome, probe.detail) for probe in checkup.probes]
        parts.append(f"## Probes {'failed' if checkup.failure else 'passed'}: {_text(checkup.url)}")
        parts.append(_table(("Probe", "Outcome", "Detail"), rows))
        if checkup.failure:
            parts.append(_verbatim(checkup.failure))
    return "\n\n".join(parts)


def gates_page(name: str, account: Account, way_to_rerun: str) -> str:
    skipped, rejected = sum(account.skipped.values()), sum(account.rejected.values())
    rows = [
        (
            gate.reason,
            f"{gate.count:,}",
            f"{gate.share:.1%}",
            f"{gate.limit * 100:g}%",
            "passed" if gate.passed else "FAILED",
        )
        for gate in account.gates
    ]
    parts = [
        f"## {_text(name)}: {'failed' if account.failure else 'passed'}",
        f"Of {account.read:,} conversations read, {account.kept:,} are kept, {rejected:,} "
        f"rejected, {account.pending:,} pending and {skipped:,} skipped.",
        _table(("Gate", "Rejected replies", "Share", "Limit", "Verdict"), rows),
    ]
    if account.failure:
        parts.append(_verbatim(account.failure))
    if way_to_rerun and way_to_rerun not in account.failure:
        parts += ["To rerun this dataset, rejects included:", _verbatim(way_to_rerun)]
    if account.replies.reasoning_tokens:
        parts += ["### Reasoning lengths", f"![Reasoning lengths]({reasoning_histogram(account)})"]
    if account.examples:
        parts += ["### Sample rejects", *map(_reject, account.examples)]
    return "\n\n".join(parts)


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


def _verbatim(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))
