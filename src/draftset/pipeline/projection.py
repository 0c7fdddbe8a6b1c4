"""What a pilot says of the full run."""

from draftset.gates.account import Account
from draftset.gates.remarks import describe_variants
from draftset.ledger.ledger import Ledger
from draftset.pipeline.mix import foresee_mix
from draftset.pipeline.results import Results
from draftset.wording import counted


def project(accounts: dict[str, Account], results: Results) -> tuple[list[str], str]:
    """A line for each dataset, and a sentence on what the rest will cost."""
    lines = ["  Its replies are stored, and nothing was published. The full run will make:"]
    calls, tokens = 0, dict[str, int]()
    tokens_left = 0.0
    for name, account in accounts.items():
        replies, scale = account.replies, _scale(results.ledgers[name], account)
        # Rejected replies cost GPU time too, and are taken to be as long as kept ones.
        tokens_left += replies.supervised_tokens * replies.total / (replies.kept or 1) * (scale - 1)
        calls += (its_calls := round(replies.total * scale))
        tokens[name] = round(replies.supervised_tokens * scale)
        shares = [
            f"{g.reason} {g.share:.1%} (limit {g.limit * 100:g}%)" for g in account.gates if g.count
        ]
        lines.append(
            f"  {name}: {_size(its_calls, tokens[name])}, "
            f"{replies.truncated / (replies.total or 1):.1%} cut; "
            f"rejected: {', '.join(shares) or 'none'}"
        )
    lines.append(f"  In all: {_size(calls, sum(tokens.values()))}.")
    lines += [f"  {line}" for line in foresee_mix(tokens, results.ledgers)]
    lines += [f"  So far, {e}" for each in accounts.items() for e in describe_variants(*each)]
    if not (results.speed and tokens_left):
        return lines, f"Still to generate: about {tokens_left:,.0f} tokens."
    cost, *caveats = results.speed.describe(tokens_left)
    return [*lines, *caveats], cost


def _size(calls: int, tokens: int) -> str:
    return f"{counted(calls, 'call')}, {counted(tokens, 'supervised token')}"


def _scale(ledger: Ledger, account: Account) -> float:
    selected = ledger.selection.selected
    scale = selected / (selected - account.skipped.get("pilot", 0) or 1)
    return min(scale, max(1, ledger.budget / (account.replies.supervised_tokens or 1)))
