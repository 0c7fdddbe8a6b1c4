"""The held-out prompts, and each arm's recipe."""

import json
import random
import sys
from pathlib import Path

from bench.proof.commands import draftset, json_lines
from bench.proof.settings import WORKLOADS, Settings

GENERIC_MIX = {"workload": "25%", "second": "25%", "others": "50%"}


def held_out_file(folder: Path, workload: str) -> Path:
    return folder / "held-out" / f"{workload}.jsonl"


def split_prompts(settings: Settings, folder: Path) -> None:
    """Write the prompts that the arms draw on, and those that are kept for measuring."""
    sources = {"workload": [settings.workload], "second": [settings.second]}
    seen: set[str] = set()
    for name, files in (sources | {"others": list(settings.others)}).items():
        rows = [row for file in files for row in _first_exchanges(file, seen)]
        if name in WORKLOADS:
            if len(rows) <= settings.held_out:
                sys.exit(
                    f"{files[0]} has {len(rows)} prompts of its own, so none is left to train on. "
                    f"Give a larger file, or lower --held-out from {settings.held_out}."
                )
            random.Random(0).shuffle(rows)
            _write(held_out_file(folder, name), rows[: settings.held_out])
            del rows[: settings.held_out]
        _write(folder / "prompts" / f"{name}.jsonl", rows)


def _first_exchanges(file: Path, seen: set[str]) -> list[dict]:
    """Each new opening question, with the answer that is recorded for it, if there is one."""
    rows = []
    for row in json_lines(draftset("prompts", file)):
        roles = [message["role"] for message in row["messages"]]
        asked = roles.index("user")
        end = asked + 1 + (roles[asked + 1 : asked + 2] == ["assistant"])
        if (question := row["messages"][asked]["content"]) not in seen:
            seen.add(question)
            rows.append({"messages": row["messages"][:end], "tools": row["tools"]})
    return rows


def _write(file: Path, rows: list[dict]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def recipe_of(arm: str, settings: Settings, folder: Path) -> dict:
    shares = GENERIC_MIX if arm == "generic" else {"workload": "100%"}
    replies = "recorded" if arm == "recorded" else "regenerated"
    # A release may fall a little short of its budget, and only a recorded answer's first
    # `max_tokens` count. The trainer takes the exact number.
    spare = 2 if arm == "recorded" else 1.02
    return {
        "model": settings.model,
        "sampling": {"temperature": 0.7, "top_p": 1.0, "max_tokens": settings.max_tokens},
        "token_budget": round(settings.tokens * spare),
        "datasets": {
            name: {"source": f"{folder}/prompts/{name}.jsonl", "share": share, "replies": replies}
            for name, share in shares.items()
        },
        "decontaminate": [str(held_out_file(folder, name)) for name in WORKLOADS],
        # A small model often loops. Such replies are still dropped.
        "gates": {"repetition": "100%"},
        "output": {"validation": 0},
    }
