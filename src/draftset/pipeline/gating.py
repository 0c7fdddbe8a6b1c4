"""Gating one dataset: its account, a few of its rejects, and whose fault a failure is."""

import shlex
from typing import cast

from draftset.gates.account import Account, Example, Gate
from draftset.gates.tally import Tally
from draftset.job import Job
from draftset.pipeline.resplitting import resplit
from draftset.prompts.selection import Selection
from draftset.records import Attempt
from draftset.store.attempts import IndexedAttempt

_EXAMPLE_CHARS = 600


def gate(job: Job, selection: Selection) -> Account:
    tally = Tally(job.ledger(selection))
    account = tally.account()
    rejects = {
        reason: [job.store.attempt(cast(IndexedAttempt, entry)) for entry in entries]
        for reason, entries in sorted(tally.rejects.items())
    }
    examples = [_example(reason, each) for reason in rejects for each in rejects[reason]]
    unfit = {
        why: job.store.attempt(cast(IndexedAttempt, entry)) for why, entry in tally.unfit.items()
    }
    failure = _failure(job, selection.dataset, account, rejects, unfit)
    return account.model_copy(update={"examples": examples, "failure": failure})


def _failure(
    job: Job,
    name: str,
    account: Account,
    rejects: dict[str, list[Attempt]],
    unfit: dict[str, Attempt],
) -> str:
    lines = []
    for gate in account.gates:
        if not gate.passed:
            lines.append(
                f"{name} failed the {gate.reason} gate: {gate.count:,} of "
                f"{account.replies.total:,} replies ({gate.share:.1%}), "
                f"and the limit is {gate.limit * 100:g}%."
            )
            lines.append(f"  {_blame(job, gate, rejects[gate.reason])}")
    if not lines and account.complete and not account.rows:
        fates = ", ".join(f"{why} {n:,}" for why, n in (account.skipped | account.rejected).items())
        lines.append(f"{name} has no kept rows. Of {account.read:,} conversations read: {fates}.")
        lines += [f"  {why}: {attempt.reply.error}" for why, attempt in unfit.items()]
    if (
        not lines
        and account.complete
        and (refused := account.skipped.get("template_error", 0)) > account.selected
    ):
        lines.append(
            f"{name} is mostly skipped: the chat template refuses {refused:,} of its conversations."
        )
        lines.append(f"  {unfit['template_error'].reply.error}")
    if lines and (rejects or unfit):
        output, dataset = job.output_argument, shlex.quote(name)
        lines.append(f"  Read them:  draftset show {output} --dataset {dataset} --rejected")
        if not job.imported:
            lines.append(f"  Once the cause is fixed:  {job.way_to_rerun(name)}")
    return "\n".join(lines)


def _blame(job: Job, gate: Gate, rejects: list[Attempt]) -> str:
    if job.imported:
        cause = rejects[0].reply.error or "these replies cannot be mended from their text"
        return (
            f"The file is at fault: {cause}. To publish the others, import it with a recipe that "
            f"raises `gates.{gate.reason}`."
        )
    if gate.reason == "error":
        return f"The server is at fault: {rejects[0].reply.error}"
    if gate.reason == "truncated":
        return "Raise `sampling.max_tokens`, and only the cut replies are generated again."
    if sum(resplit(job, attempt) is not None for attempt in rejects) * 2 > len(rejects):
        family = job.family
        return (
            "The parser is at fault: the tokens are sound and the fields are wrong, so they can be "
            f"split again for free. The server needs --reasoning-parser {family.reasoning_parser} "
            f"--tool-call-parser {family.tool_call_parser}."
        )
    return (
        "The model is at fault: its tokens show the same. Change the prompts or the sampling, "
        f"or raise `gates.{gate.reason}` to publish the other replies."
    )


def _example(reason: str, attempt: Attempt) -> Example:
    view = attempt.reply.view
    calls = "".join(f"\n{call.name}({call.arguments})" for call in view.tool_calls)
    return Example(
        reason=reason,
        sample_id=attempt.sample_id,
        turn=attempt.turn,
        prompt=_shorten(attempt.call.messages[-1]["content"]),
        reasoning=_shorten(view.reasoning),
        content=_shorten((view.content + calls).strip()),
        error=attempt.reply.error,
    )


def _shorten(text: str) -> str:
    half = _EXAMPLE_CHARS // 2
    return text if len(text) <= _EXAMPLE_CHARS else f"{text[:half]} [...] {text[-half:]}"
