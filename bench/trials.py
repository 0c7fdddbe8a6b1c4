"""draftset beside `speculators regenerate-responses`, on the same scripted servers.

Each trial gives lines of (what was measured, figure, target or "", whether it was met).
"""

from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

from bench.clients import Draftset, Speculators
from tests.rig.scripted import Scripted

VARIED_REPLIES = {"reply_tokens": 300, "sigma": 0.6, "cap": 900, "ms_per_token": 10}


@dataclass
class Bench:
    scratch: Path
    scale: float
    dialect: str
    with_peer: bool
    _numbers: count = field(default_factory=count)

    @property
    def clients(self):
        return [Speculators, Draftset] if self.with_peer else [Draftset]

    def scaled(self, prompts):
        return round(prompts * self.scale)

    def folder(self):
        return self.scratch / str(next(self._numbers))

    def client(self, kind, prompts):
        return kind(self.folder(), self.scaled(prompts))

    def server(self, kind, **settings):
        dialect = "vllm" if kind is Speculators else self.dialect
        return Scripted(dialect=dialect, record_ids=False, **settings)


def one_server(bench):
    """The share of a 256-slot server in use."""

    def share(kind, prompts, concurrency=None):
        with bench.server(kind, slots=256, **VARIED_REPLIES) as server:
            bench.client(kind, prompts).run([server], concurrency)
            return server.stats()["share_in_use"]

    ours = share(Draftset, 5000)
    yield "draftset, default settings", f"{ours:.3f}", "", True
    if bench.with_peer:
        tuned = share(Speculators, 5000, 512)
        yield "speculators, --concurrency 512", f"{tuned:.3f}", "", True
        # Its 64 at a time would take four minutes over all the prompts.
        yield "speculators, defaults, 1,000 prompts", f"{share(Speculators, 1000):.3f}", "", True
        yield "draftset / speculators tuned", f"{ours / tuned:.3f}", ">= 0.97", ours >= 0.97 * tuned


def two_servers(bench):
    """Two servers, one four times slower: the share of what both could do."""
    paces = 5, 20
    for kind in bench.clients:
        with ExitStack() as stack:
            servers = [
                stack.enter_context(bench.server(kind, slots=64, reply_tokens=200, ms_per_token=ms))
                for ms in paces
            ]
            client = bench.client(kind, 2400)
            client.run(servers, 128 if kind is Speculators else None)
            used = [stats for server in servers if (stats := server.stats())["replies"]]
        seconds = max(s["last_reply"] for s in used) - min(s["first_request"] for s in used)
        share = client.prompts * 200 / seconds / sum(64 * 1000 / ms for ms in paces)
        yield kind.name, f"{share:.3f}", *_for(kind, ">= 0.90", share >= 0.9)


def cpu(bench):
    """Client CPU per 2,000-token reply. For draftset, gates and the release are included."""
    prompts, rounds = bench.scaled(10_000), {kind: [] for kind in bench.clients}
    for number in range(5):
        # In turns, and in alternating order, because the cores' speed drifts.
        for kind in bench.clients[:: -1 if number % 2 else 1]:
            with bench.server(kind, slots=256, reply_tokens=2000) as server:
                sizes = [200] * (1 if number else 2) + [200 + prompts]  # the first is a warm-up
                *_, few, many = (_cpu_seconds(kind(bench.folder(), n), server) for n in sizes)
            rounds[kind].append(1000 * (many - few) / prompts)
    for kind, figures in rounds.items():
        yield f"{kind.name}, ms", _spread(np.array(figures)[:, 0]), "", True
    if bench.with_peer:
        whole, started = np.divide(rounds[Draftset], rounds[Speculators]).T
        yield "draftset / speculators, in each round", _spread(whole), "<= 1", median(whole) <= 1
        yield "the same, from the first request on", _spread(started), "", True


def outage(bench):
    """The server goes away for 30 s: prompts that are missing at exit 0."""
    for kind in bench.clients:
        with bench.server(kind, slots=64, reply_tokens=100, ms_per_token=5) as server:
            client = bench.client(kind, 1000)
            running = client.start([server])
            running.until(_has_replied(server, client.prompts * 0.3))
            server.outage(30)
            running.finish()
        lost, _ = client.lost_and_duplicated()
        yield kind.name, str(lost), *_for(kind, "0", lost == 0)


def kills(bench):
    """Three times kill -9, and a last run: prompts lost / duplicated."""
    for kind in bench.clients:
        with bench.server(kind, slots=64, reply_tokens=100, ms_per_token=5) as server:
            client = bench.client(kind, 1500)
            for share in (0.2, 0.45, 0.7):
                running = client.start([server])
                running.until(_has_replied(server, client.prompts * share))
                running.kill()
            client.run([server])
        lost, twice = client.lost_and_duplicated()
        yield kind.name, f"{lost} / {twice}", *_for(kind, "0 / 0", lost == twice == 0)


def tokens(bench):
    """Long replies, one in 50 looping, SIGTERM and a rerun: sound tokens published over made."""
    replies = {"reply_tokens": 1820, "sigma": 1, "cap": 30_000, "context": 40_000}
    for kind in bench.clients:
        with bench.server(kind, slots=64, ms_per_token=1, **replies) as server:
            client = kind(bench.folder(), bench.scaled(1000), max_tokens=32_768)
            looping = {str(number) for number in range(0, client.prompts, 50)}
            for name in looping:
                server.rule(f"Question {name}:", loops=True)
            running = client.start([server])
            running.until(_has_replied(server, client.prompts / 2))
            running.terminate()
            client.run([server])
            made = server.stats()["made_tokens"]
        share = sum(count for name, count in client.delivered() if name not in looping) / made
        yield kind.name, f"{share:.3f} of {made:,}", *_for(kind, ">= 0.96", share >= 0.96)


def no_reasoning(bench):
    """The model stops reasoning: replies completed of 1,000, 32 at a time."""
    for kind in bench.clients:
        with bench.server(kind, slots=64, reply_tokens=100, sigma=0.6, ms_per_token=2) as server:
            server.rule(skip_reasoning=True)
            status = kind(bench.folder(), 1000).start([server], 32).finish(may_fail=True).status
            replies = sum(each["outcome"] == "stop" for each in server.requests(probes=False))
        is_met = 0 < replies < 100 and status == 1
        yield kind.name, f"{replies}, exit {status}", *_for(kind, "< 100, exit 1", is_met)


def _cpu_seconds(client, server):
    """Of a whole run, and without its start-up, whose cost varies much on a busy machine."""
    server.forget()
    cost = client.run([server])
    return np.array([cost.cpu, cost.cpu_between(server.stats()["first_request"], np.inf)])


def _spread(figures):
    return f"{median(figures):.2f} ({min(figures):.2f} to {max(figures):.2f})"


def _has_replied(server, replies):
    return lambda: server.stats()["replies"] >= replies


def _for(kind, target, is_met):
    return (target, is_met) if kind is Draftset else ("", True)
