"""How a run ended and what to do next, worded once for the terminal, the log and the UI."""

import logging
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from draftset.commands import Commands
from draftset.errors import Bug, DraftsetError, StopCause, Stopped, StoppedEarly
from draftset.gates.account import Outcome
from draftset.gates.remarks import describe_variants, doubts
from draftset.generation.progress import Progress
from draftset.pipeline.mix import describe_mix
from draftset.pipeline.order import Order
from draftset.pipeline.plan_text import describe_over_limit
from draftset.pipeline.projection import project
from draftset.pipeline.results import Published, Results
from draftset.pipeline.state import RunState
from draftset.wording import counted

SUMMARY_LOG = "draftset.summary"

_TOO_LONG_WITHOUT_RELEASE = 3
_UNFIT = {"too_long": "too long for the context", "template_error": "refused by the template"}


class DatasetSummary(NamedTuple):
    """The first three count conversations."""

    generated: int
    refreshed: int
    reused: int
    new_tokens: int
    rows: int | None  # None, as `gate` is, if the run ended before its gates
    gate: Outcome | None


@dataclass
class Summary:
    failure: DraftsetError | None
    outcome: str = ""  # one sentence on what came of the run, failed or not
    details: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    datasets: dict[str, DatasetSummary] = field(default_factory=dict)
    runs_without_release: int = 0  # in a row, if this is one of them and was not stopped by hand
    has_shrunk: bool = False  # the release is much smaller than the one before it

    @property
    def has_failed(self) -> bool:
        return self.failure is not None and not isinstance(self.failure, StoppedEarly)

    @property
    def alert(self) -> str:
        """What to notify of, if anything. A stop that was asked for, or planned, is no news."""
        if self.has_failed:
            return "the run failed"
        if isinstance(self.failure, Stopped) and self.failure.cause.needs_attention:
            return "the run stopped early"
        if self.runs_without_release >= _TOO_LONG_WITHOUT_RELEASE:
            return f"no release for {self.runs_without_release} runs"
        return "the release shrank" if self.has_shrunk else ""

    @property
    def headline(self) -> str:
        """On one line, for a card."""
        cause = str(self.failure or "").partition("\n")[0].rstrip(".:")
        return f"{'Failed: ' * self.has_failed}{cause and f'{cause}. '}{self.outcome}".strip()

    @property
    def rest(self) -> list[str]:
        """All but the failure."""
        return list(filter(None, [self.outcome, *self.details, *self.next_steps]))

    @property
    def text(self) -> str:
        return "\n".join([str(self.failure), *self.rest] if self.failure else self.rest)

    def log(self) -> None:
        level = logging.ERROR if self.has_failed else logging.INFO
        bug = self.failure.__cause__ if isinstance(self.failure, Bug) else None
        logging.getLogger(SUMMARY_LOG).log(level, "%s", self.text, exc_info=bug)


def summarise(
    order: Order,
    state: RunState,
    results: Results,
    commands: Commands,
    failure: DraftsetError | None,
) -> Summary:
    summary = Summary(failure, datasets=_datasets(state, results))
    if results.published:
        _describe_release(summary, results.published, results, commands)
    elif failure is None and order.pilot:
        _describe_pilot(summary, state, results, commands)
    elif failure is None:
        up = (
            f"{e.url} {'passed the probes' if e.is_healthy else 'is away'}."
            for e in results.checkups
        )
        summary.outcome = " ".join(up) or "No server is up, so there was nothing to check."
    elif state.accounts or any(each.replies for each in state.progress.values()):
        summary.outcome = "Nothing was published."
    if not order.pilot and (work := _describe_work(list(summary.datasets.values()))):
        summary.details.append(work)
    if state.gpu_hours.held:
        summary.details.append(f"  Held {state.gpu_hours.describe()}.")
    warnings = [*results.notices, *doubts(state.accounts), *results.upkeep]
    summary.details += [f"  {line}" for each in warnings for line in each.splitlines()]
    if isinstance(failure, Stopped) and failure.cause is not StopCause.OUTPUT_IN_USE:
        _describe_stop(summary, failure.cause, state, results, commands)
        if not (results.published or order.pilot or failure.cause.was_asked_for):
            _describe_wait(summary, state.runs_without_release)
    if results.failure_report:
        summary.next_steps.append(f"Report: {results.failure_report}")
    return summary


def _datasets(state: RunState, results: Results) -> dict[str, DatasetSummary]:
    datasets = {}
    for name in results.ledgers:
        plan, account = results.plans.get(name), state.accounts.get(name)
        made = state.progress.get(name, Progress(total=0))
        reused = account.kept if account else 0
        if plan:  # what there was no time to refresh stays as it was
            reused = plan.reused + plan.to_refresh - made.refreshed
        gate = Outcome.FAILED if made.tripped else account.outcome if account else None
        datasets[name] = DatasetSummary(
            made.done - made.refreshed,
            made.refreshed,
            reused,
            made.tokens,
            account.rows if account else None,
            gate,
        )
    return datasets


def _describe_work(datasets: list[DatasetSummary]) -> str:
    if not (tokens := sum(each.new_tokens for each in datasets)):
        return ""
    return (
        f"  Generated {counted(sum(each.generated for each in datasets), 'conversation')}, "
        f"refreshed {sum(each.refreshed for each in datasets):,} and reused "
        f"{sum(each.reused for each in datasets):,}, for {counted(tokens, 'new token')}."
    )


def _describe_release(
    summary: Summary, published: Published, results: Results, commands: Commands
) -> None:
    decision = published.decision
    accounts = decision.datasets.values()
    rows = sum(account.rows for account in accounts)
    tokens = sum(account.replies.supervised_tokens for account in accounts)
    kind = "a partial release" if decision.partial else "a release"
    opening = f"Published {kind}" if published.is_new else "Nothing new. The latest release stands"
    summary.outcome = f"{opening}: {counted(rows, 'row')}, {counted(tokens, 'supervised token')}."
    summary.has_shrunk = results.shrinkage.is_news
    summary.outcome += " It shrank." * summary.has_shrunk
    if len(decision.mix) > 1 and decision.ran_out:
        summary.outcome += f" Its mix is not the wanted one: {', '.join(decision.ran_out)} ran out."
    lines = [published.url, *results.shrinkage.describe()]
    if decision.left_out:
        lines.append(f"Left out: {', '.join(decision.left_out)}.")
    lines += describe_mix(decision.mix, results.ledgers)
    lines += [line for each in decision.datasets.items() for line in describe_variants(*each)]
    if cut := sum(account.replies.truncated for account in accounts):
        lines.append(f"Cut by `max_tokens` or the context: {counted(cut, 'reply')}.")
    lines += [describe_over_limit(plan) for plan in results.plans.values() if plan.over_limit]
    for reason, why in _UNFIT.items():
        if count := sum(account.skipped.get(reason, 0) for account in accounts):
            lines.append(f"Skipped as {why}: {counted(count, 'conversation')}.")
    if published.dropped:
        lines.append(f"The release before it also held: {', '.join(published.dropped)}.")
    if published.pruned:
        lines.append(f"Removed older releases: {', '.join(published.pruned)}.")
    summary.details = [f"  {line}" for line in lines]
    exports = [text for _, text in sorted(results.exports.items()) if isinstance(text, str)]
    summary.next_steps = [
        f"Look at it:  {published.url}/report.html",
        *(exports or [f"Train on it:  {commands.export}"]),
    ]


def _describe_pilot(
    summary: Summary, state: RunState, results: Results, commands: Commands
) -> None:
    failed = [name for name, account in state.accounts.items() if account.failure]
    summary.details, cost = project(state.accounts, results)
    gates = f" {', '.join(failed)} would fail a gate." if failed else ""
    summary.outcome = f"Pilot done.{gates} {cost}"
    summary.next_steps = [
        *(state.accounts[name].failure for name in failed),
        f"To start the full run:  {commands.run}",
    ]


def _describe_wait(summary: Summary, runs: int) -> None:
    summary.runs_without_release = runs
    if runs >= _TOO_LONG_WITHOUT_RELEASE:
        summary.details.append(f"  That makes {runs} runs in a row without a release.")


def _describe_stop(
    summary: Summary, cause: StopCause, state: RunState, results: Results, commands: Commands
) -> None:
    left, (begun, tokens) = _left(state, results), results.kept_tokens
    unfinished = f"{counted(tokens, 'token')} of {counted(begun, 'unfinished reply')}"
    kept = f", and so are {unfinished}" if begun else ""
    summary.details.append(
        f"  Every finished reply is stored{kept}."
        + (f" Conversations still to finish: {left}." if left else "")
    )
    if cause is StopCause.SUSPENSION:
        summary.next_steps.append("To go on:  click Resume, before the suspension's timeout.")
    else:
        summary.next_steps.append(f"To go on:  {commands.run}")
    if left and any(
        each.rows or each.generated + each.reused for each in summary.datasets.values()
    ):
        summary.next_steps.append(f"To train on what there is:  {commands.publish_partial}")


def _left(state: RunState, results: Results) -> str:
    left = {name: each.total - each.done for name, each in state.progress.items()}
    for name, account in state.accounts.items():
        left[name], ledger = account.replies.missing, results.ledgers[name]
        if ledger.settings.token_budget and (tokens := account.replies.supervised_tokens):
            # Until a budget is full, the whole rest of the source counts as missing.
            to_fill = account.kept * ledger.settings.samples * (ledger.budget / tokens - 1)
            left[name] = min(left[name], math.ceil(to_fill)) if to_fill > 0 else left[name]
    return ", ".join(f"{name} {count:,}" for name, count in left.items() if count)
