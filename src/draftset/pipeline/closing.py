"""A run's last words: what came of it, and what to do next."""

from datetime import timedelta

from draftset.gates.account import Account
from draftset.job import Job
from draftset.pipeline.deciding import Decision
from draftset.pipeline.publishing import Published
from draftset.pipeline.state import RunState
from draftset.prompts.selection import Selection

_UNFIT = {"too_long": "they do not fit the context", "template_error": "the template refuses them"}


def release_summary(job: Job, decision: Decision, published: Published, exports: list[str]) -> str:
    accounts = decision.datasets.values()
    rows = sum(account.rows for account in accounts)
    tokens = sum(account.replies.supervised_tokens for account in accounts)
    cut = sum(account.replies.truncated for account in accounts)
    kind = "a partial release" if decision.partial else "a release"
    opening = f"Published {kind}" if published.is_new else "Nothing new. The latest release stands"
    lines = [f"{opening}: {rows:,} rows, {tokens:,} supervised tokens.", f"  {published.url}"]
    if decision.left_out:
        lines.append(f"  Left out: {', '.join(decision.left_out)}.")
    if cut:
        lines.append(f"  {cut:,} replies were cut by `max_tokens` or the context.")
    for reason, why in _UNFIT.items():
        if count := sum(account.skipped.get(reason, 0) for account in accounts):
            lines.append(f"  {count:,} conversations were skipped, as {why}.")
    if published.dropped:
        lines.append(f"  The release before it also held: {', '.join(published.dropped)}.")
    if published.pruned:
        lines.append(f"  Removed older releases: {', '.join(published.pruned)}.")
    output = job.output_argument
    lines += ["Next:", f"  Look at it:  {published.url}/report.html"]
    if not exports:
        lines.append(f"  Train on it:  draftset export {output} --format speculators --to DIR")
    return "\n".join([*lines, *exports])


def pilot_summary(
    job: Job, selections: dict[str, Selection], accounts: dict[str, Account], state: RunState
) -> str:
    lines = ["Pilot done. Its replies are stored, and nothing was published. For the full run:"]
    calls = tokens = tokens_left = 0.0
    for name, account in accounts.items():
        replies, scale = account.replies, _scale(job, selections[name], account)
        # Rejected replies cost GPU time too, and are taken to be as long as kept ones.
        sampled = replies.supervised_tokens * replies.total / (replies.kept or 1)
        calls += replies.total * scale
        tokens += replies.supervised_tokens * scale
        tokens_left += sampled * (scale - 1)
        shares = [
            f"{g.reason} {g.share:.1%} (limit {g.limit * 100:g}%)" for g in account.gates if g.count
        ]
        lines.append(
            f"  {name}: {replies.total * scale:,.0f} calls, "
            f"{replies.supervised_tokens * scale:,.0f} supervised tokens, "
            f"{replies.truncated / (replies.total or 1):.1%} cut; "
            f"rejected: {', '.join(shares) or 'none'}"
        )
    lines.append(f"  In all: {calls:,.0f} calls, {tokens:,.0f} supervised tokens.")
    lines.append(f"  {_time_needed(tokens_left, state)}")
    return "\n".join([*lines, f"To start it:  {job.command}"])


def _scale(job: Job, selection: Selection, account: Account) -> float:
    tried = selection.selected - account.skipped.get("pilot", 0)
    scale = selection.selected / (tried or 1)
    if budget := job.recipe.datasets[selection.dataset].token_budget:
        scale = min(scale, max(1, budget / (account.replies.supervised_tokens or 1)))
    return scale


def _time_needed(tokens: float, state: RunState) -> str:
    generated = sum(progress.tokens for progress in state.progress.values())
    if not generated:
        return (
            "Hours: unknown, as every reply was already stored. A larger pilot measures the speed."
        )
    speed = generated / state.generating_seconds
    return (
        f"Hours: {tokens / speed / 3600:,.2f} ({timedelta(seconds=round(tokens / speed))}) at the "
        f"pilot's {speed:,.0f} tokens/s. A pilot rarely fills the server, so expect less."
    )
