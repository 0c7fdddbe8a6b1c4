"""What `draftset server status` prints."""

import asyncio
import math
import textwrap
import time
from contextlib import suppress

from draftset.access import Secrets, output_of
from draftset.cli.terminal import printable
from draftset.errors import DraftsetError
from draftset.generation.progress import ServerState, Stage
from draftset.launch.site import End, Replica, Site
from draftset.pipeline.server_states import work_of
from draftset.pipeline.state import read_state
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import ServerSettings
from draftset.servers.connection import Connection
from draftset.servers.health import problem_of, trouble
from draftset.servers.urls_file import read_urls
from draftset.store.store import Store
from draftset.wording import capitalised, duration


def live_servers(recipe: Recipe, secrets: Secrets) -> list[ServerState]:
    """As a live run sees them. Health can be told without, so the output need not be in reach."""
    with suppress(DraftsetError):
        store = Store(output_of(recipe, secrets))
        holder, state = store.lease().holder(), read_state(store)
        if holder and state and state.token == holder.token:
            return state.servers
    return []


def print_attached(server: ServerSettings, api_key: str, live: list[ServerState]) -> bool:
    """Whether all are healthy."""
    listed = read_urls(server.urls_file) if server.urls_file else []
    urls, states = list(dict.fromkeys(server.urls + listed)), {each.name: each for each in live}
    problems = problems_of([(url, api_key) for url in urls])
    for url, problem in zip(urls, problems, strict=True):
        print(printable(f"{url} {_health(problem, states.get(url))}"))
    if server.urls_file and not listed:
        print(f"{server.urls_file} lists no server.")
    return not any(problems) and bool(urls or server.launches)


def print_replicas(site: Site, live: list[ServerState]) -> bool:
    """Whether all that the recipe asks for are healthy."""
    standing, states = site.standing(), {each.replica: each for each in live}
    problems = problems_of([(each.url, each.api_key) for each in standing])
    lines = dict.fromkeys(site.places, "not running.")
    for each, problem in zip(standing, problems, strict=True):
        lines[each.name] = _state_of(each)
        if each.since is not None and not each.end and (each.url or not site.places):
            lines[each.name] += f" It {_health(problem, states.get(each.name))}"
    for name, line in lines.items():
        print(printable(f"{capitalised(name)}: {line}"))
    for cause in dict.fromkeys(e.cause for e in standing if e.end is End.TAKEN and e.cause):
        print(printable(textwrap.indent(cause, "  ")))
    healthy = problems.count("")
    if site.replicas > 1 or not lines:
        print(f"{healthy} of {site.replicas} healthy.")
    return healthy >= site.replicas


def problems_of(servers: list[tuple[str, str]]) -> list[str]:
    """Why each is not healthy, or "". They are URLs with their keys."""

    async def problem(url: str, api_key: str) -> str:
        if not url:
            return "it has no address yet"
        async with Connection(url, api_key) as connection:
            return await problem_of(lambda: trouble(connection))

    async def problems() -> list[str]:
        return await asyncio.gather(*(problem(*each) for each in servers))

    return asyncio.run(problems())


def _state_of(replica: Replica) -> str:
    if replica.since is None and not replica.end:
        return f"queued ({replica.detail})." if replica.detail else "queued."
    is_limited = replica.until < math.inf and not replica.end
    left = f", {duration(replica.until - time.time())} left" if is_limited else ""
    return f"{replica.detail}{left}."


def _health(problem: str, state: ServerState | None) -> str:
    if state and state.stage is Stage.LOADING and problem:
        return "is loading."
    if problem:
        return f"is not healthy: {problem}."
    return f"is healthy, and {work_of(state)}." if state else "is healthy."
