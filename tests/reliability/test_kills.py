"""Night after night on a flaky server, and every run is killed somewhere else.

One seed runs by default. For the long version: DRAFTSET_FAULT_SEEDS=30 pytest tests/reliability
"""

import hashlib
import json
import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.reliability import doomed
from tests.rig.project import wait_for

FAULTS = {"500": 0.03, "503": 0.02, "429": 0.02, "reset": 0.03, "half": 0.03, "abort": 0.03}
NEW_EACH_NIGHT = 12  # conversations in each of the two datasets


class Nights:
    def __init__(self, project, server, api_url):
        self.project, self.server, self.api_url = project, server, api_url
        self.size = 0
        self.sampled = set()  # (prompt ids, output ids) of every whole reply that was sent

    @contextmanager
    def night(self, *doom):
        """A run with new prompts. It must ask for nothing that an earlier one stored."""
        self.size += NEW_EACH_NIGHT
        numbers = range(self.size)
        self.project.prompts("one", [{"id": n, "prompt": f"one {n}"} for n in numbers])
        self.project.prompts("two", [{"id": n, "turns": [f"a {n}", f"b {n}"]} for n in numbers])
        records = self.project.store.newest_first()
        stored = {json.loads(r.call)["messages"][-1]["content"] for r in records if r.output_ids}
        self.server.forget()
        process = doomed.start(self.project.recipe, self.api_url, *doom)
        try:
            yield process
        finally:
            process.kill()
        requests = self.server.requests(probes=False)
        assert not stored & {each["user"] for each in requests}
        for each in requests:
            ids = (*each["prompt_ids"], *(each["output_ids"] or ()))
            start = len(each["prompt_ids"]) - each["begun_tokens"]
            if each["outcome"] == "stop":
                self.sampled.add((ids[:start], ids[start:]))

    def expect(self, process, status):
        process.join(240)
        assert process.exitcode == status, self.log()

    def log(self):
        return (self.project.folder / "log").read_text()

    def await_replies(self, count):
        wait_for(lambda: sum(r["outcome"] == "stop" for r in self.server.requests(False)) >= count)

    def killed_at(self, point, chance):
        with self.night(point, chance.randint(1, doomed.POINTS[point])) as process:
            self.expect(process, -signal.SIGKILL)

    def killed_at_any_moment(self, chance):
        with self.night() as process:
            self.await_replies(chance.randint(1, 25))
            process.kill()
            process.join()

    def losing_the_parser(self):
        """The server comes back without it for a while, and the run ends well all the same."""
        self.server.rule(f"one {self.size}", fault="kill", down_for=1, times=1)
        with self.night() as process:
            wait_for(lambda: self.server.stats()["outcomes"].get("kill"))
            self.server.set(reasoning_parser=None)
            wait_for(lambda: "--reasoning-parser" in self.log() or not process.is_alive())
            self.server.set(reasoning_parser="kimi_k2")
            self.expect(process, 0)


def require_whole(release: Path):
    manifest = json.loads((release / "manifest.json").read_bytes())
    for name, checksum in manifest["checksums"].items():
        assert hashlib.sha256((release / name).read_bytes()).hexdigest() == checksum
    rows = pq.read_table(release / "data", columns=["id"], use_threads=False)
    assert len(rows) == sum(manifest["rows"].values())
    assert not any(account["pending"] for account in manifest["datasets"].values())


@contextmanager
def read_all_along(output: Path):
    """A trainer that takes whatever appears, by `latest.json` or by listing the releases."""
    done, seen = threading.Event(), set()

    def read():
        while not done.wait(0.002):
            found = set(output.glob("releases/*"))
            if (output / "latest.json").exists():
                latest = json.loads((output / "latest.json").read_bytes())["release"]
                found.add(output / "releases" / latest)
            for release in found - seen:
                require_whole(release)
                seen.add(release)

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            yield seen
        finally:
            done.set()
        reader.result()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("DRAFTSET_FAULT_SEEDS", 1))))
def test_after_kills_and_faults_every_conversation_is_released_once_with_exact_tokens(
    project, scripted, prefect_server, seed
):
    chance, output = random.Random(seed), Path(project.output)
    dialect = ("1.0.1", "0.5.9", "vllm")[seed % 3]
    server = scripted(dialect=dialect, seed=seed, faults=FAULTS, vary=True, sigma=0.5, slots=16)
    project.set(server={"urls": [server.url]})
    nights = Nights(project, server, prefect_server.api_url)
    with read_all_along(output) as seen:
        for point in chance.sample([*doomed.POINTS, None], len(doomed.POINTS) + 1):
            nights.killed_at(point, chance) if point else nights.killed_at_any_moment(chance)
        drafts = [*output.glob("*.draft"), *output.glob("store/segments/*.draft")]
        for draft in drafts:
            os.utime(draft, (0, 0))
        nights.losing_the_parser()
        wait_for(lambda: seen == set(output.glob("releases/*")), 10)

    rows = project.rows()
    turns = [("one", 0), ("two", 0), ("two", 1)]
    wanted = Counter((name, turn, str(n)) for name, turn in turns for n in range(nights.size))
    assert Counter((row["dataset"], row["turn"], row["sample_id"]) for row in rows) == wanted
    for row in rows:
        ids, start = tuple(row["input_ids"]), row["loss_mask"].index(1)
        assert (ids[:start], ids[start:]) in nights.sampled
        assert all(row["loss_mask"][start:])
    assert drafts
    assert not any(draft.exists() for draft in drafts)
