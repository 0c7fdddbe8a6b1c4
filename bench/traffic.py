"""Taking in a request log: its memory, how its time grows, and its time beside json.loads."""

import json
import random
import sys

import yaml

from bench.clients import Running
from tests.recorded.traffic import WEATHER, chat, event
from tests.rig import TINY_KIMI
from tests.rig.scripted.model import words

_GIGABYTES = 5
_FILES = 24
_SESSION_SHARE = 0.02  # of conversations; their calls make about half of the bytes


def traffic(bench):
    """A level 3 log of 5 GB, half chats and half agents' sessions, and a tenth of it."""
    size = bench.scaled(_GIGABYTES * 10**9)
    small, large = _written(bench, size // 10), _written(bench, size)
    tenth, _ = _run(small, "take"), _run(small)
    baseline = Running(
        [sys.executable, "-m", "bench.traffic", "json", large], large / "log"
    ).finish()
    taken, published, again = _run(large, "take"), _run(large), _run(large)
    yield "json.loads of each line", str(baseline), "", True
    yield "take in a tenth", str(tenth), "", True
    yield "take in all", str(taken), "< 1 GB", taken.peak_gb < 1
    for what, other, most in ("a tenth", tenth, 12), ("json.loads", baseline, 5):
        ratios = taken.wall / other.wall, taken.cpu / other.cpu
        figure = "{:.1f} wall, {:.1f} CPU".format(*ratios)
        yield f"  over {what}", figure, f"<= {most}", max(ratios) <= most
    yield "then gate and publish", str(published), "", True
    yield "a night with nothing new", str(again), "", True


def _run(folder, only=None):
    command = (
        ["bench.traffic", only, folder] if only else ["draftset", "run", folder / "recipe.yaml"]
    )
    return Running([sys.executable, "-m", *command], folder / "log").finish()


def _written(bench, size):
    folder, chance = bench.folder(), random.Random(0)
    (folder / "logs").mkdir(parents=True)
    lines = _lines(chance)
    for hour in range(_FILES):
        with (folder / f"logs/gpu-box_0.log.2026-12-25_{hour:02d}").open("w") as file:
            written = 0
            while written < size / _FILES:
                written += file.write(next(lines))
    recipe = {"model": {"id": str(TINY_KIMI)}, "output": {"path": "out"}}
    recipe["datasets"] = {"traffic": {"source": "logs", "replies": "recorded"}}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder


def _lines(chance):
    """Each call's three lines, as SGLang 1.0 writes them, less the fields that are always null."""
    while True:
        for served in _conversation(chance):
            finished = served.line()
            request = json.loads(finished[finished.index("{") :])["obj"]
            body = {"messages": [{"role": "user", "content": request["text"]}]}
            received = event("request.received", rid=chance.random(), obj=request | {"text": None})
            yield event("request.received.openai", obj=body) + received + finished


def _conversation(chance):
    question = f"{chance.random()} {words(chance.randrange(50, 600), chance).text}"
    if chance.random() > _SESSION_SHARE:
        yield chat(question, length=min(16_000, round(1200 * chance.lognormvariate(0, 1)) + 20))
        return
    calling = {"calls": "get_weather", "length": 200}
    yield (served := chat(question, tools=[WEATHER], **calling))
    for _ in range(chance.randrange(2, 20)):
        yield (served := served.then(words(chance.randrange(100, 1500), chance).text, **calling))


def _parse(folder):
    for path in sorted((folder / "logs").iterdir()):
        with path.open("rb") as file:
            for line in file:
                json.loads(line[line.index(b"{") :])


def _take(folder):
    """The main flow as far as its plan."""
    from draftset.access import Secrets
    from draftset.flows.regenerate import regenerate
    from draftset.pipeline.order import Order
    from draftset.pipeline.run import Run
    from tests.rig.project import block_on, perform

    order = Order(recipe=str(folder / "recipe.yaml"))
    block_on(perform(Run(order, order.load(), Secrets()), regenerate, until="plan"))


if __name__ == "__main__":
    from pathlib import Path

    {"json": _parse, "take": _take}[sys.argv[1]](Path(sys.argv[2]))
