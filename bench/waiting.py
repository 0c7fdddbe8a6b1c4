"""How long a user waits: for a run to start, and for it to end as its pilot said."""

import re
import time
from itertools import product
from statistics import mean, median

from bench.clients import Draftset, Running
from bench.trials import VARIED_REPLIES
from tests.rig.scripted import Scripted

STARTS = 5
PILOTS = 10, 50
DIALECTS = "vllm", "1.0.1", "vllm"  # each with replies of other lengths
PROMPTS_A_SLOT = 12
UNITS = {"h": 3600, "min": 60, "s": 1}


def start_up(bench):
    """Seconds until the terminal says something, and until the first prompt reaches the server."""
    for kind in bench.clients:
        _start(bench, kind)  # the warm-up
        starts = [_start(bench, kind) for _ in range(STARTS)]
        output, prompt = map(median, zip(*starts, strict=True))
        if kind is Draftset:
            yield "draftset, first output", f"{output:.2f} s", "< 1 s", output < 1
        yield f"{kind.name}, first prompt", f"{prompt:.1f} s", "", True


def pilot(bench):
    """The time that a pilot projects, over the time that the run then generates for."""
    for size, slots, seed in product(PILOTS, (16, 256), range(len(DIALECTS))):
        client = bench.client(Draftset, slots * PROMPTS_A_SLOT + size - PILOTS[0])
        settings = {"dialect": DIALECTS[seed], "slots": slots, "seed": seed, "record_ids": False}
        with Scripted(**settings, **VARIED_REPLIES) as server:
            log = client.folder / "pilot.log"
            Running([*client.command([server]), "--pilot", size], log).finish()
            sample = server.requests(probes=False)
            server.forget()
            client.run([server])
            calls = server.requests(probes=False)
        said = _projected_seconds(log.read_text())
        took = max(each["ended"] for each in calls) - calls[0]["received"]
        luck = _mean_seconds(sample) / _mean_seconds(calls)
        trial = f"--pilot {size}, {slots} slots, lengths x {luck:.2f}"
        is_judged = size > PILOTS[0]  # the lengths of ten replies are mostly luck
        is_met = not is_judged or abs(said / took - 1) <= 0.3
        figure = f"{said} s / {took:.0f} s = {said / took:.2f}"
        yield trial, figure, "0.7 to 1.3" * is_judged, is_met


def _mean_seconds(calls):
    return mean(each["ended"] - each["started"] for each in calls)


def _start(bench, kind):
    with bench.server(kind, slots=64) as server:
        client = kind(bench.folder(), 100)
        started = time.time()
        running = client.start([server])
        running.until(lambda: (client.folder / "log").stat().st_size, every=0.01)
        output = time.time() - started
        running.finish()
        return output, server.requests(probes=False)[0]["received"] - started


def _projected_seconds(text):
    (words,) = re.findall(r"Pilot done\..* in about (.+) on ", text)
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+) (\w+)", words))
