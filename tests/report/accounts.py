"""Accounts with round numbers, so that a test can state what the page must say."""

from draftset.gates.account import Account, Replies, VariantAccount
from draftset.release.manifest import Part


def account(replies=None, **fields):
    counted = {
        "total": 100,
        "kept": 100,
        "truncated": 5,
        "supervised_tokens": 40_000,
        "reasoning_tokens": 30_000,
        "supervised_past": {2048: 4000, 8192: 400},
        "reply_lengths": [0, 0, 5, 15, 40, 25, 10, 4, 1],
        "reasoning_lengths": [0, 5, 10, 30, 30, 15, 7, 3],
        "reasoning_shares": [0, 0, 1, 2, 5, 10, 17, 30, 25, 10],
    }
    defaults = {
        "read": 150,
        "skipped": {"duplicate": 20, "over_limit": 30},
        "selected": 100,
        "kept": 100,
        "rejected": {},
        "pending": 0,
        "rows": 100,
        "tokens": 50_000,
        "gates": [],
        "examples": [],
        "failure": "",
        "source": {"source": "acme/prompts", "revision": "0123456789abcdef", "license": "mit"},
        "sampling": {"temperature": 1.0, "top_p": 0.95},
        "rows_digest": "0",
    }
    return Account(replies=Replies(**counted | (replies or {})), **defaults | fields)


def variant(share, **sampling):
    counts = {"selected": 48, "kept": 48, "rows": 48, "replies": account().replies}
    shares = {"share": share, "conversation_share": 0.48, "token_share": 0.2}
    return VariantAccount(gates=[], sampling=sampling, **counts, **shares)


def part(budget, tokens, wanted, actual):
    counts = {"token_budget": budget, "supervised_tokens": tokens, "ran_out": tokens < budget}
    return Part(wanted_share=wanted, actual_share=actual, **counts)
