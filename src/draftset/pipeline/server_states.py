"""A live run's servers in words, the same for the terminal and the UI."""

import re
from collections import Counter
from collections.abc import Sequence

from draftset.generation.progress import ServerState, Stage
from draftset.wording import counted, duration

HEADINGS = "Server", "State", "In flight", "Tokens/s", "Time left", "Note"
_BY_ATTENTION = Stage.AWAY, Stage.LEAVING, Stage.LOADING, Stage.QUEUED, Stage.IN_USE


def headline(servers: Sequence[ServerState]) -> str:
    """25 servers: 22 in use, 2 queued, 1 away, 51,000 tokens/s."""
    stages = Counter(each.stage for each in servers)
    parts = [f"{stages[stage]:,} {stage}" for stage in reversed(_BY_ATTENTION) if stages[stage]]
    if speed := sum(each.tokens_per_second for each in servers):
        parts.append(f"{speed:,.0f} tokens/s")
    return f"{counted(len(servers), 'server')}: {', '.join(parts)}"


def chosen(servers: Sequence[ServerState], most: int) -> tuple[list[ServerState], str]:
    """Those that need attention first, and a line about any that there is no room for."""
    ranked = sorted(servers, key=lambda each: (_BY_ATTENTION.index(each.stage), _in_order(each)))
    if len(ranked) <= most:
        return ranked, ""
    ranked.sort(key=lambda each: (_BY_ATTENTION.index(each.stage), each.tokens_per_second))
    shown, rest = ranked[: most - 1], ranked[most - 1 :]
    speeds = [each.tokens_per_second for each in rest if each.stage is Stage.IN_USE]
    if not any(speeds):
        return shown, f"and {len(rest):,} more"
    return shown, f"and {len(rest):,} more, at {min(speeds):,.0f} to {max(speeds):,.0f} tokens/s"


def cells_of(server: ServerState) -> list[str]:
    """Under the HEADINGS."""
    note = " ".join(server.absence.split()) or server.detail
    return [
        server.replica or server.name,
        server.stage,
        f"{server.in_flight:,}/{server.limit:,}" if server.limit or server.in_flight else "",
        f"{server.tokens_per_second:,.0f}" if server.tokens_per_second else "",
        "" if server.seconds_left is None else duration(server.seconds_left),
        note,
    ]


def work_of(server: ServerState) -> str:
    """To follow "it is"."""
    if server.stage is not Stage.IN_USE:
        return f"{server.stage} in the live run"
    speed = f", at {server.tokens_per_second:,.0f} tokens/s" if server.tokens_per_second else ""
    return f"in use with {counted(server.in_flight, 'request')}{speed}"


def _in_order(server: ServerState) -> list[str]:
    """By host, and then by number: replica 10 comes after replica 9."""
    name = re.sub(r"\d+", lambda number: number[0].zfill(12), server.replica or server.name)
    return name.split(" on ")[::-1]
