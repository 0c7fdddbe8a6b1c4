"""A page as full as a large run's: long names, counts in the millions, every context bin."""

import pyarrow as pa

from draftset.gates.account import LENGTH_BINS, Acceptance, Example, Gate
from draftset.recipe.sampling import NEUTRAL
from draftset.report.page import render
from draftset.report.sample import SampleRow
from tests.report.accounts import account, part, variant

NAMES = [
    *(
        "chat",
        "nemotron_post_training_v2_multilingual_reasoning_on",
        "中文多轮对话与工具调用数据",
    ),
    *("open-r1-math-220k", "swe_agent_trajectories", "数学竞赛", "ultrachat_200k"),
    *("long-context-repository-questions-128k", "wildchat", "tool_calls"),
]
FAILURE = "数学竞赛: 7.0% of the replies have empty reasoning, and the limit is 1.0%.\n  Probe it."


def crowded_page(names=NAMES):
    accounts = {name: _account(number + 1) for number, name in enumerate(names)}
    counts = [
        {"dataset": name, "token": token, "count": 1 + int(1e7 / (token + 1) ** (1.1 + n / 20))}
        for n, name in enumerate(names)
        for token in range(n, 70_000, len(names))
    ]
    pieces = [(f" word{number}", number >= 20) for number in range(60)]
    samples = [SampleRow(name, "3f9a1c07d2e4", 0, pieces) for name in names[:2]]
    facts = {"Model": "moonshotai/Kimi-K2.5 1", "Family": "kimi_k2"}
    title = "Partial release 20260301-142051-015ab3b536ac"
    mix = {name: part(9_000_000_000, 4_266_663_552, 0.1, 0.05) for name in names[:3]}
    return render(title, accounts, [FAILURE], pa.Table.from_pylist(counts), samples, facts, mix)


def _account(n):
    kept, failed, pending = n * 1_234_567, n == 6, 345_678 * (n == 3)
    reason, share = ("empty_reasoning", 0.07) if failed else ("repetition", 0.002)
    rejected = {reason: int(kept * share)} if n % 3 == 0 else {}
    selected = kept + sum(rejected.values()) + pending
    replies = {
        "total": selected - pending,
        "kept": kept,
        "rejected": rejected,
        "missing": pending,
        "truncated": kept // 50,
        "supervised_tokens": kept * 3456,
        "reasoning_tokens": kept * 250 * n,
        "supervised_past": {2048: kept * 1400, 8192: kept * 300},
        "reply_lengths": [kept // (3 + (place - n) ** 2) for place in range(15)],
        "reasoning_shares": [kept // (3 + (place - n) ** 2) for place in range(10)],
        "acceptance": [
            Acceptance(context_up_to=bound, replies=9, tokens=260 + 12 * n - 7 * i, verify_steps=99)
            for i, bound in enumerate([*LENGTH_BINS, None])
        ],
    }
    shares = {"share": share, "first_attempt_share": share, "limit": 0.01}
    texts = {
        "prompt": "求所有满足 n² + 1 整除 n! 的正整数 n。",
        "reasoning": "",
        "content": "Let me see. " * 20,
    }
    return account(
        replies,
        read=selected + 13_580_245,
        skipped={"duplicate": 1_234_567, "over_budget": 12_345_678},
        selected=selected,
        kept=kept,
        rejected=rejected,
        pending=pending,
        rows=kept,
        variants={"thinking=false, Reply in German.": variant(0.5)} if n < 3 else {},
        gates=[Gate(reason=r, count=c, passed=not failed, **shares) for r, c in rejected.items()],
        examples=[Example(reason=r, turn=0, sample_id="7", **texts) for r in rejected],
        failure=FAILURE if failed else "",
        source={
            "source": "nvidia/Nemotron-Post-Training-Dataset-v2",
            "split": "train",
            "revision": "0123456789abcdef",
            "license": "cc-by-4.0",
        },
        sampling={"template_options": {"thinking": True}, **NEUTRAL, "max_tokens": 32768},
    )
