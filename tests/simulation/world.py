"""A project, its servers and a virtual clock. Each `run` is the real flow, checked by the rules."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import msgspec

from draftset.clock import Clock
from draftset.errors import StopCause, Stopped
from draftset.flows.regenerate import regenerate
from draftset.pipeline import reports
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.run import Run
from draftset.pipeline.state import Ending
from draftset.pipeline.summary import Summary
from draftset.servers import endpoints
from draftset.servers.chat import Completion
from draftset.servers.connection import Connection
from draftset.servers.probe_client import ProbeClient
from tests.rig.project import Project
from tests.simulation import rules
from tests.simulation.loop import VirtualLoop
from tests.simulation.model import MAX_TOKENS
from tests.simulation.rank import STEP_SECONDS
from tests.simulation.server import OUR_PROMPTS, Made, Server

_EPOCH = 1_800_000_000
_DAY = 86_400
_SLOTS_A_SERVER = 512


@dataclass
class Night:
    run: Run
    summary: Summary
    made: list[Made]
    alerts: list[str]

    @property
    def status(self):
        return self.run.state.exit_status

    @property
    def delivered(self):
        return [each for each in self.made if each.delivered]

    @property
    def tripped(self):
        return [name for name, each in self.run.state.progress.items() if each.tripped]


class World:
    def __init__(self, folder, seed):
        self.seed = seed
        self.chance = random.Random(seed)
        self.project = Project(folder)
        self.project.set(sampling={"max_tokens": MAX_TOKENS}, server={"request_timeout": "5h"})
        self.project.clock = Clock(
            now=lambda: _EPOCH + self.now,
            monotonic=lambda: self.now,
            tick=4,
            token=2 * STEP_SECONDS,
            save_beginnings=60,
        )
        self.use_engine("chat" if seed % 4 == 3 else "auto")
        self.servers = []
        self.site = None  # that runs launch on
        self.made = []
        self.times_asked = Counter()
        self.refreshes = 0
        self.lost_long_replies = False
        self._by_url = {}
        self._by_prompt = defaultdict(list)
        self._loop = VirtualLoop(0.0)
        self._events = {}
        self._timers = []
        self._deliveries = 0

    @property
    def now(self):
        return self._loop.time()

    @property
    def max_tokens(self):
        return self.project.settings["sampling"]["max_tokens"]

    @property
    def made_tokens(self):
        return sum(rank.made_tokens for server in self.servers for rank in server.ranks)

    def use_engine(self, engine):
        self.goes_on = engine != "chat"
        self.project.set(server={"engine": engine})

    def fleet(self, slots, servers=None, slowness=1.0, **traits):
        """Adds to the servers that there are."""
        count = servers or -(-slots // _SLOTS_A_SERVER)
        for _ in range(count):
            url = f"http://gpu-{len(self.servers)}.example"
            own = slowness * self.chance.uniform(0.8, 1.25)
            self.connect(Server(self, url, slots // count, slowness=own, **traits))
        self.project.set(server={"urls": [each.url for each in self.servers]})

    def connect(self, server):
        self.servers.append(server)
        self._by_url[server.url] = server

    def serve(self, model):
        for server in self.servers:
            server.model = model

    def prompts(self, name, count, turns=1, **settings):
        rows = [
            {"turns": [f"{OUR_PROMPTS}{name} {number} {turn}" for turn in range(turns)]}
            for number in range(count)
        ]
        self.project.prompts(name, rows, **settings)

    def after(self, replies, event):
        """Once so many more replies have been delivered."""
        self._events.setdefault(self._deliveries + replies, []).append(event)

    def at(self, seconds, event):
        """So long into the next night."""
        self._timers.append((seconds, event))

    def stop(self):
        """As SIGTERM does."""
        self.live.brake.pull(Stopped(StopCause.REQUEST))

    def add(self, made):
        self.made.append(made)
        self._by_prompt[made.prompt].append(made)

    def begun_with(self, prompt, ids):
        for made in reversed(self._by_prompt[prompt]):
            if made.output_ids[: len(ids)] == ids:
                return made
        raise AssertionError(f"{prompt} goes on from tokens that no server sent")

    def deliver(self, made):
        made.delivered = self.now
        self._deliveries += 1
        for event in self._events.pop(self._deliveries, ()):
            self._loop.call_soon(event)

    def run(self, flow=regenerate, **order):
        """The next night."""
        self._loop.close()
        self._loop = VirtualLoop((self.now // _DAY + 1) * _DAY)
        while self._timers:
            self._loop.call_later(*self._timers.pop())
        random.seed(self.chance.random())  # the pauses between tries
        before, earlier, alerts = rules.latest(self.project), len(self.made), []
        began = self.now
        for server in self.servers:
            server.is_up, server.was_probed = True, False
        self.live = run = self.project.open(**order)
        self.refreshes += bool(run.order.refresh_share(run.recipe))
        run.alert = lambda what, cause: alerts.append(what)
        with self._wired():
            summary = self._loop.run_until_complete(_perform(run, flow))
        alerts += [summary.alert] if summary.alert else []
        self.lost_long_replies |= run.state.ending is Ending.STOPPED and not self.goes_on
        finished = [each for each in self.made[:earlier] if (each.delivered or 0) >= began]
        night = Night(run, summary, finished + self.made[earlier:], alerts)
        rules.check(self, night, before)
        return night

    def close(self):
        self._loop.close()

    @contextmanager
    def _wired(self):
        by_url = self._by_url

        async def send(connection, method, path, body):
            status, answer = await by_url[connection.url].answer(path, body)
            return status, msgspec.json.encode(answer)

        async def stream(connection, path, body):
            async with aclosing(by_url[connection.url].stream(path, body)) as parts:
                async for status, answer in parts:
                    yield status, msgspec.json.encode(answer)

        async def complete(client, body):
            status, data = await send(client.connection, "POST", "/v1/chat/completions", body)
            if status != 200:
                raise client.connection.fault(status, "")
            return msgspec.json.decode(data, type=Completion)

        with (
            patch.object(Connection, "_send", send),
            patch.object(Connection, "_stream", stream),
            patch.object(ProbeClient, "_complete", complete),
            patch.object(endpoints, "site_for", lambda *_: self.site),
            patch.object(reports, "render", lambda *_: ""),  # its charts take longer than a night
        ):
            yield


async def _perform(run, flow):
    summary = await run.perform(flow, Conductor(run.brake))
    others = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.wait_for(asyncio.gather(*others, return_exceptions=True), 60)
    return summary
