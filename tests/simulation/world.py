"""A project, its servers and a virtual clock. Each `run` is the real flow, checked by the rules."""

import asyncio
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import msgspec

from draftset.clock import Clock
from draftset.flows.regenerate import regenerate
from draftset.pipeline import reports
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.run import Run
from draftset.pipeline.state import Ending
from draftset.pipeline.summary import Summary
from draftset.servers.chat import Completion
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault
from draftset.servers.probe_client import ProbeClient
from tests.rig.project import Project
from tests.simulation import rules
from tests.simulation.loop import VirtualLoop
from tests.simulation.model import MAX_TOKENS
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
            now=lambda: _EPOCH + self.now, monotonic=lambda: self.now, tick=4
        )
        self.servers = []
        self.made = []
        self.times_asked = Counter()
        self.refreshes = 0
        self.met_a_deadline = False
        self._loop = VirtualLoop(0.0)
        self._events = {}
        self._timers = []
        self._deliveries = 0

    @property
    def now(self):
        return self._loop.time()

    def fleet(self, slots, servers=None, **traits):
        count = servers or -(-slots // _SLOTS_A_SERVER)
        for number in range(count):
            url = f"http://gpu-{number}.example"
            slowness = self.chance.uniform(0.8, 1.25)
            self.servers.append(Server(self, url, slots // count, slowness=slowness, **traits))
        self.project.set(server={"urls": [each.url for each in self.servers]})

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

    def begin(self, made):
        self.made.append(made)
        self.times_asked[made.prompt] += 1

    def deliver(self, made):
        made.delivered = self.now
        self._deliveries += 1
        for event in self._events.pop(self._deliveries, ()):
            self._loop.call_soon(event)

    def run(self, **order):
        """The next night."""
        self._loop.close()
        self._loop = VirtualLoop((self.now // _DAY + 1) * _DAY)
        while self._timers:
            self._loop.call_later(*self._timers.pop())
        random.seed(self.chance.random())  # the pauses between tries
        before, earlier, alerts = rules.latest(self.project), len(self.made), []
        for server in self.servers:
            server.is_up, server.was_probed = True, False
        run = self.project.open(**order)
        self.refreshes += bool(run.order.refresh_share(run.recipe))
        run.alert = lambda what, cause: alerts.append(what)
        with self._wired():
            summary = self._loop.run_until_complete(_perform(run))
        alerts += [summary.alert] if summary.alert else []
        self.met_a_deadline |= run.state.ending is Ending.STOPPED
        night = Night(run, summary, self.made[earlier:], alerts)
        rules.check(self, night, before)
        return night

    def close(self):
        self._loop.close()

    @contextmanager
    def _wired(self):
        by_url = {each.url: each for each in self.servers}

        async def send(connection, method, path, body):
            status, answer = await by_url[connection.url].answer(path, body)
            return status, msgspec.json.encode(answer)

        async def complete(client, body):
            status, data = await send(client.connection, "POST", "/v1/chat/completions", body)
            if status != 200:
                raise Fault(f"HTTP {status}")
            return msgspec.json.decode(data, type=Completion)

        with (
            patch.object(Connection, "_send", send),
            patch.object(ProbeClient, "_complete", complete),
            patch.object(reports, "render", lambda *_: ""),  # its charts take longer than a night
        ):
            yield


async def _perform(run):
    summary = await run.perform(regenerate, Conductor(run.brake))
    others = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.wait_for(asyncio.gather(*others, return_exceptions=True), 60)
    return summary
