"""Gating one dataset: its account, a few of its rejects, and whose fault a failure is."""

from typing import cast

from draftset.commands import Commands
from draftset.gates.account import Account, Example, Gate
from draftset.gates.limits import NOISE, passes
from draftset.gates.resplit import split_again
from draftset.gates.tally import Tally
from draftset.ledger.ledger import Ledger
from draftset.model import Model
from draftset.records import Attempt
from draftset.store.attempts import AttemptHead, IndexedAttempt
from draftset.wording import counted

_EXAMPLE_CHARS = 600


def gate(ledger: Ledger, model: Model, commands: Commands) -> Account:
    tally = Tally.of(ledger)
    account = tally.account()
    lines = _failed_gates(ledger, model, account, tally) or _lack_of_rows(ledger, account, tally)
    if lines and (tally.rejects or tally.unfit):
        lines.append(commands.after_rejects(ledger.name, can_rerun=not ledger.keys.are_given))
    examples = [
        _example(reason, _read(ledger, head))
        for reason, heads in sorted(tally.rejects.items())
        for head in heads
    ]
    # With no gate failed, a failure is about the dataset as a whole.
    rows_pass = account.rows_pass and not (lines and all(each.passed for each in account.gates))
    found = {"examples": examples, "failure": "\n".join(lines), "rows_pass": rows_pass}
    return account.model_copy(update=found)


def _read(ledger: Ledger, head: AttemptHead) -> Attempt:
    return ledger.store.attempt(cast(IndexedAttempt, head))


def _failed_gates(ledger: Ledger, model: Model, account: Account, tally: Tally) -> list[str]:
    """Each is laid to the variants that fail it by themselves, if any do."""
    lines = []
    for place, whole in enumerate(account.gates):
        culprits = [
            (f" in its variant {name!r}", each.gates[place], each.replies, tally.variants[name])
            for name, each in account.variants.items()
            if not each.gates[place].passed
        ]
        for where, gate, replies, its in culprits or [("", whole, account.replies, tally)]:
            if not gate.passed:
                symptom = _symptom(gate, replies.total)
                rejects = [_read(ledger, head) for head in its.rejects[gate.reason]]
                lines.append(f"{ledger.name} failed the {gate.reason} gate{where}: {symptom}.")
                lines.append(f"  {_blame(ledger, model, gate, rejects)}")
    if lines and (standing := sum(account.replies.rejected_refreshes.values())):
        lines.append(
            f"  For {counted(standing, 'call')}, an older reply that was sound still stands."
        )
    return lines


def _lack_of_rows(ledger: Ledger, account: Account, tally: Tally) -> list[str]:
    def errors(of: Tally) -> list[str]:
        return [f"  {why}: {_read(ledger, head).reply.error}" for why, head in of.unfit.items()]

    name = ledger.name
    if not account.complete:
        return []
    if not account.rows:
        fates = ", ".join(f"{why} {n:,}" for why, n in (account.skipped | account.rejected).items())
        read = counted(account.read, "conversation")
        return [f"{name} has no kept rows. Of {read} read: {fates}.", *errors(tally)]
    if (refused := account.skipped.get("template_error", 0)) > account.selected:
        return [
            f"{name} is mostly skipped: the chat template refuses {refused:,} of its "
            "conversations.",
            f"  {_read(ledger, tally.unfit['template_error']).reply.error}",
        ]
    for variant, its in tally.variants.items():
        total, kept = its.outcomes.total(), its.outcomes["kept"]
        if total >= NOISE and (not kept or its.outcomes["template_error"] > total / 2):
            fates = ", ".join(f"{why} {n:,}" for why, n in its.outcomes.most_common())
            return [f"{name} lost its variant {variant!r}. Of {total:,}: {fates}.", *errors(its)]
    return []


def _symptom(gate: Gate, total: int) -> str:
    """Of one round, if that is worse than the dataset as a whole."""
    count, of = gate.count, ""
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
