"""What `draftset server up` does: start each replica, and wait for them side by side."""

import textwrap
import time

from draftset.cli.server_status import problems_of
from draftset.cli.terminal import printable
from draftset.errors import DraftsetError, TransientError
from draftset.launch.background import in_background
from draftset.launch.site import End, Replica, Site
from draftset.servers.health import too_slow
from draftset.wording import capitalised

_FAILURES_TOLD = 3


def bring_up(site: Site, timeout: float) -> None:
    """One that fails holds back no other. The failures are raised once the rest are healthy."""
    waiting, failures = _start(site)
    healthy = len(waiting)
    if waiting:
        them, go = ("it", "it goes") if site.replicas == 1 else ("them", "they go")
        print(f"Waiting for {them} to be healthy. After Ctrl-C {go} on loading.", flush=True)
        failures += (late := _wait_for(waiting, site, timeout))
        healthy -= len(late)
    if failures:
        told = [*dict.fromkeys(map(str, failures))]
        if more := len(told[_FAILURES_TOLD:]):
            told[_FAILURES_TOLD:] = [f"{more} more failed: see `draftset server logs`."]
        told += [f"{healthy} of {site.replicas} are healthy, and are kept."] if healthy else []
        raise type(failures[0])("\n".join(told))


def _start(site: Site) -> tuple[list[Replica], list[DraftsetError]]:
    started, failures = site.open(keep=True), []
    for start in [in_background(site.add, place, (), True) for place in site.places]:
        try:
            started.append(start.result())
        except DraftsetError as error:
            failures.append(error)
    while not (site.places or failures) and len(started) < site.replicas:
        try:
            started.append(site.add(keep=True))
        except DraftsetError as error:
            failures.append(error)
    return started, failures


def _wait_for(waiting: list[Replica], site: Site, timeout: float) -> list[DraftsetError]:
    """Time in a queue does not count towards the `timeout`."""
    began, failures, told = time.time(), [], set()
    while waiting:
        problems, loading = problems_of([(each.url, each.api_key) for each in waiting]), []
        for each, problem in zip(waiting, problems, strict=True):
            now, title = time.time(), capitalised(each.name)
            waited = 0 if each.since is None else now - max(began, each.since)
            if each.end:
                cause = textwrap.indent((each.cause or each.detail).strip(), "  ")
                how = "died" if each.end is End.DIED else "was lost"
                failures.append(DraftsetError(f"{title} {how} while starting.\n{cause}"))
            elif problem and waited >= timeout:
                failures.append(too_slow(each.name, waited, problem))
            elif problem:
                loading.append(each)
            news = _news(each, problem) if site.replicas > 1 or not site.places else ""
            if news and (each.id, news) not in told:
                told.add((each.id, news))
                print(printable(f"{title} {news}."), flush=True)
        if waiting := loading:
            time.sleep(min(5, 0.2 + (time.time() - began) / 10))
            try:
                waiting = site.look(waiting)
            except TransientError as error:
                print(printable(str(error)), flush=True)
    return failures


def _news(replica: Replica, problem: str) -> str:
    if replica.end:
        return "has ended"
    if replica.since is None:
        return f"is queued ({replica.detail})" if replica.detail else "is queued"
    return "" if problem else "is healthy"
