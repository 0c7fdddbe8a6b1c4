"""What a reader should know of a dataset besides its gates' verdicts, worded once."""

from collections import Counter
from collections.abc import Iterable

from draftset.gates.account import Account
from draftset.gates.failed_tries import describe_bias, describe_restarts
from draftset.wording import counted

_ENOUGH_TO_SPLIT = 200  # conversations
_BEYOND_CHANCE = 0.15  # of them


def remarks(name: str, account: Account) -> list[str]:
    replies, lines = account.replies, []
    if count := sum(replies.rejected_refreshes.values()):
        lines.append(
            f"{name}: for {counted(count, 'call')}, the newest reply was rejected and an older one "
            f"stands ({_listed(replies.rejected_refreshes)})."
        )
    if replies.failed_tries:
        lines.append(f"{name}: tries that gave no reply: {_listed(replies.failed_tries)}.")
    return lines


def describe_variants(name: str, account: Account) -> list[str]:
    """A share is of conversations, and thinking makes the share of tokens quite another."""
    return [
        f"{name}, variant {variant!r}: {counted(each.kept, 'conversation')} "
        f"({each.conversation_share:.0%}; its share is {each.share * 100:g}%), "
        f"{counted(each.replies.supervised_tokens, 'supervised token')} ({each.token_share:.0%})."
        for variant, each in account.variants.items()
    ]


def doubts(accounts: dict[str, Account]) -> list[str]:
    """What passes every gate, and may still make a worse draft."""
    lines = [describe_bias(n, e.replies.cut_off, e.replies.total) for n, e in accounts.items()]
    lines += [describe_restarts(name, each.replies) for name, each in accounts.items()]
    lines += [_describe_uneven_split(name, each) for name, each in accounts.items()]
    return list(filter(None, [*lines, _describe_identities(accounts.values())]))


def _describe_uneven_split(name: str, account: Account) -> str:
    variants = account.variants.values()
    off = max((abs(each.conversation_share - each.share) for each in variants), default=0)
    if account.kept < _ENOUGH_TO_SPLIT or off < _BEYOND_CHANCE:
        return ""
    return (
        f"{name}: its variants are far from their shares. Either one loses many replies, or many "
        "logged requests open with the same message, and so get the same variant."
    )


def _describe_identities(accounts: Iterable[Account]) -> str:
    replies = sum((Counter(each.replies.identities) for each in accounts), Counter[str]())
    if len(replies) < 2:
        return ""
    counts = ", ".join(f"{count:,} from {name}" for name, count in replies.most_common())
    return f"The data mixes replies of different weights or chat templates: {counts}."


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{what} {count:,}" for what, count in Counter(counts).most_common())
