"""Gating one dataset: its account, a few of its rejects, and whose fault a failure is."""

from typing import cast

from draftset.commands import Commands
from draftset.gates.account import Account, Example, Gate
from draftset.gates.limits import passes
from draftset.gates.resplit import split_again
from draftset.gates.tally import Tally
from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.records import Attempt
from draftset.store.attempts import AttemptHead, IndexedAttempt
from draftset.wording import counted

_EXAMPLE_CHARS = 600


def gate(ledger: Ledger, model: Model, commands: Commands) -> Account:
    def read(head: AttemptHead) -> Attempt:
        return ledger.store.attempt(cast(IndexedAttempt, head))

    tally = Tally(ledger)
    account = tally.account()
    rejects = {why: list(map(read, heads)) for why, heads in sorted(tally.rejects.items())}
    unfit = {why: read(head) for why, head in tally.unfit.items()}
    lines = _failure(ledger, model, account, rejects, unfit)
    if lines and (rejects or unfit):
        lines.append(commands.after_rejects(ledger.name, can_rerun=not ledger.keys.are_given))
    examples = [_example(reason, each) for reason in rejects for each in rejects[reason]]
    # With no gate failed, a failure is about the dataset as a whole.
    rows_pass = account.rows_pass and not (lines and all(each.passed for each in account.gates))
    found = {"examples": examples, "failure": "\n".join(lines), "rows_pass": rows_pass}
    return account.model_copy(update=found)


def _failure(
    ledger: Ledger,
    model: Model,
    account: Account,
    rejects: dict[str, list[Attempt]],
    unfit: dict[str, Attempt],
) -> list[str]:
    name = ledger.name
    lines = []
    for gate in account.gates:
        if not gate.passed:
            lines.append(f"{name} failed the {gate.reason} gate: {_symptom(gate, account)}.")
            lines.append(f"  {_blame(ledger, model, gate, rejects[gate.reason])}")
    if lines and (standing := sum(account.replies.rejected_refreshes.values())):
        lines.append(
            f"  For {counted(standing, 'call')}, an older reply that was sound still stands."
        )
    if not lines and account.complete and not account.rows:
        fates = ", ".join(f"{why} {n:,}" for why, n in (account.skipped | account.rejected).items())
        read = counted(account.read, "conversation")
        lines.append(f"{name} has no kept rows. Of {read} read: {fates}.")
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
    return lines


def _symptom(gate: Gate, account: Account) -> str:
    """Of one round, if that is worse than the dataset as a whole."""
    count, total, of = gate.count, account.replies.total, ""
    in_round = gate.round_count, gate.round_total
    if in_round[0] * total > count * in_round[1] and not passes(*in_round, gate.limit):
        (count, total), of = in_round, " of one run"
    replies, limit = counted(total, "reply"), f"{gate.limit * 100:g}%"
    return f"{count:,} of {replies}{of} ({count / total:.1%}), and the limit is {limit}"


def _blame(ledger: Ledger, model: Model, gate: Gate, rejects: list[Attempt]) -> str:
    if ledger.settings.is_recorded:
        cause = rejects[0].reply.error or "it holds these replies, and none is sampled again"
        hint = " If they were made without thinking, set its `sampling: {thinking: false}`."
        return (
            f"The source is at fault: {cause}. To publish the others, raise this dataset's "
            f"`gates.{gate.reason}`."
        ) + hint * (gate.reason == "empty_reasoning" and not rejects[0].reply.exact)
    if ledger.keys.are_given:
        cause = rejects[0].reply.error or "these replies cannot be mended from their text"
        return (
            f"The file is at fault: {cause}. To publish the others, import it with a recipe that "
            f"raises `gates.{gate.reason}`."
        )
    if gate.reason == "error":
        return f"The server is at fault: {rejects[0].reply.error}"
    if gate.reason == "truncated":
        return "Raise `sampling.max_tokens`, and the next run finishes the cut replies."
    if sum(split_again(attempt, model, ledger.rules) is not None for attempt in rejects) * 2 > len(
        rejects
    ):
        family = model.family
        return (
            "The parser is at fault: the tokens are sound and the fields are wrong, so they can be "
            f"split again for free. The server needs --reasoning-parser {family.reasoning_parser} "
            f"--tool-call-parser {family.tool_call_parser}. For vLLM's flags, run `draftset probe`."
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
