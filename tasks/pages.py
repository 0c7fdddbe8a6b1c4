"""The Markdown of a run's artifacts. Whatever a dataset, model or server wrote stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from datetime import timedelta

from draftset.gates.account import Account, Example
from draftset.generation.progress import Progress
from draftset.pipeline.state import RunState
from draftset.release.card import markdown_text
from draftset.report.charts import reasoning_histogram
from draftset.servers.checkup import Checkup

_WIDTH = 66  # the UI does not wrap a code block


def progress_page(state: RunState) -> tuple[float, str]:
    """The percentage of conversations done, and a line for each dataset."""
    lines = [f"{state.phase.capitalize()}."] if state.servers else []
    lines += [f"**{_text(name)}**: {_how_far(each)}" for name, each in state.progress.items()]
    done = sum(each.done for each in state.progress.values())
    total = sum(each.total for each in state.progress.values())
    return round(100 * min(1, done / (total or 1)), 1), "\n\n".join(lines)


def probes_summary(checkups: list[Checkup]) -> str:
    failed = [p.name for each in checkups for p in each.probes if p.outcome == "failed"]
    return f"**Failed**: {_text(', '.join(dict.fromkeys(failed)))}." if failed else "Passed."


def gates_summary(name: str, account: Account) -> str:
    if account.failure:
        return f"**Failed.** {_text(account.failure.splitlines()[0])}"
    return f"{_text(name)} passed, with {account.rows:,} rows."


def probes_page(checkups: list[Checkup]) -> str:
    parts = []
    for checkup in checkups:
        rows = [(probe.name, probe.outcome, probe.detail) for probe in checkup.probes]
        parts.append(f"## Probes {'failed' if checkup.failure else 'passed'}: {_text(checkup.url)}")
        parts.append(_table(("Probe", "Outcome", "Detail"), rows))
        if checkup.failure:
            parts.append(_message(checkup.failure))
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
        parts.append(_message(account.failure))
    if way_to_rerun and way_to_rerun not in account.failure:
        parts += ["To rerun this dataset, rejects included:", _message(way_to_rerun)]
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


def _message(text: str) -> str:
    """One of ours. A line with a command stays whole, to be copied."""
    lines = (
        line
        if re.search(r"(^|: +)(draftset|curl) ", line)
        else textwrap.fill(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in text.splitlines()
    )
    return _verbatim("\n".join(lines))


def _verbatim(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _how_far(progress: Progress) -> str:
    parts = [f"{progress.done:,} of {progress.total:,}"]
    if progress.rejected:
        parts.append(f"{progress.rejected:,} rejected")
    if progress.tripped:
        parts.append("stopped by the tripwire")
    elif progress.done < progress.total and progress.seconds_left is not None:
        parts.append(f"{progress.tokens_per_second:,.0f} tokens/s")
        parts.append(f"{timedelta(seconds=round(progress.seconds_left))} left")
    return ", ".join(parts)
