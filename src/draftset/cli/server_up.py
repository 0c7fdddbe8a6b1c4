"""What `draftset server up` does: start each replica, and wait for them side by side."""

import textwrap
import time
from concurrent.futures import Future

from draftset.cli.server_status import problems_of
from draftset.cli.terminal import printable
from draftset.errors import DraftsetError, TransientError
from draftset.launch.background import in_background
from draftset.launch.site import Replica, Site
from draftset.servers.health import too_slow
from draftset.wording import capitalised


def bring_up(site: Site, timeout: float) -> None:
    """One that fails holds back no other. The failures are raised once the rest are healthy."""
    failures: list[DraftsetError] = []
    waiting = site.open(keep=True)
    places = site.places or [""] * (site.replicas - len(waiting))
    starts: list[Future[Replica]] = []
    for place in places:
        starts.append(in_background(site.add, place, (), True))
        if not place:  # a scheduler is asked for one at a time
            waiting.append(starts.pop().result())
    for start in starts:
        try:
            waiting.append(start.result())
        except DraftsetError as error:
            failures.append(error)
    if waiting:
        them, go = ("it", "it goes") if site.replicas == 1 else ("them", "they go")
        print(f"Waiting for {them} to be healthy. After Ctrl-C {go} on loading.", flush=True)
        failures += _wait_for(waiting, site, timeout)
    if failures:
        told = "\n".join(dict.fromkeys(map(str, failures)))
        if len(failures) < site.replicas:
            told += (
                f"\n{site.replicas - len(failures)} of {site.replicas} are healthy, and are kept."
            )
        raise type(failures[0])(told)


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
                failures.append(DraftsetError(f"{title} died while starting.\n{cause}"))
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
