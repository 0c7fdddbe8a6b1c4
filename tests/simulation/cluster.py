"""A simulated scheduler, as a site: a queue, loads, time limits and pre-emption."""

import asyncio
import math
from dataclasses import dataclass, replace

from draftset.errors import TransientError
from draftset.launch.site import End, Replica
from tests.simulation.server import Server

GPUS = 8


@dataclass(eq=False)
class Job:
    """Its times are the world's."""

    replica: Replica
    avoid: list[str]
    server: Server | None = None
    began: float | None = None
    loaded: float | None = None
    ended: float | None = None
    busy_seconds: float = 0  # each counts by the share of its slots in use


class Cluster:
    """A test changes any of the settings whenever it likes."""

    places = ()

    def __init__(self, world, replicas, slots, model, nodes=None):
        self.replicas = replicas
        self.slots = slots
        self.model = model
        self.queue_seconds = 5, 60
        self.load_seconds = 300, 420
        self.limit = math.inf
        self.preempted_an_hour = 0
        self.cause_of_death = lambda job: ""  # at the end of its load
        self.answers = True
        self.jobs = []
        self._free = [f"node-{number}" for number in range(nodes or 3 * replicas)]
        self._ready = []  # jobs that wait only for a node
        self._world = world
        world.site = self
        world.project.set(server={"slurm": {}, "replicas": replicas})

    @property
    def live(self):
        return [job for job in self.jobs if job.ended is None]

    @property
    def held_seconds(self):
        return sum(job.ended - job.began for job in self.jobs if job.began is not None)

    @property
    def loaded_seconds(self):
        return sum(job.ended - job.loaded for job in self.jobs if job.loaded is not None)

    def describe(self):
        return "A simulated cluster."

    def open(self, keep=False):
        return []

    def add(self, place="", avoid=(), keep=False):
        self._answer()
        number = len(self.jobs)
        job = Job(Replica(str(number), f"job {number}", GPUS, detail="Priority"), avoid)
        self.jobs.append(job)
        self._after(self._world.chance.uniform(*self.queue_seconds), self._await_a_node, job)
        return job.replica

    def look(self, replicas, in_use=()):
        self._answer()
        return [self.jobs[int(each.id)].replica for each in replicas]

    def give_back(self, replicas, *, are_hung=False):
        self._answer()
        for each in replicas:
            self.end(self.jobs[int(each.id)], End.TAKEN, "given back")

    def down(self, asked=False):
        live = self.live
        for job in live:
            self.end(job, End.TAKEN, "given back")
        return bool(live)

    def close(self):
        pass

    def end(self, job, end, detail, cause=""):
        if job.ended is not None:
            return
        job.ended = self._world.now
        job.replica = replace(job.replica, end=end, detail=detail, cause=cause)
        if job.server:
            job.busy_seconds = job.server.ranks[0].used_seconds
            job.server.go_down()
            self._free.insert(0, job.replica.place)
            self._schedule()

    def _answer(self):
        if not self.answers:
            raise TransientError("The controller does not answer.")

    def _after(self, seconds, event, job, *arguments):
        if seconds < math.inf:
            act = lambda: job.ended is None and event(job, *arguments)  # noqa: E731
            asyncio.get_running_loop().call_later(seconds, act)

    def _await_a_node(self, job):
        self._ready.append(job)
        self._schedule()

    def _schedule(self):
        for job in list(self._ready):
            node = next((each for each in self._free if each not in job.avoid), None)
            if node or job.ended is not None:
                self._ready.remove(job)
            if node and job.ended is None:
                self._free.remove(node)
                self._begin(job, node)

    def _begin(self, job, node):
        world, chance, now = self._world, self._world.chance, self._world.project.clock.now()
        url = f"http://{node.replace(' ', '-')}.example:{20000 + int(job.replica.id)}"
        job.began = world.now
        job.server = Server(world, url, self.slots, 1, 10_000, chance.uniform(0.8, 1.25))
        job.server.model, job.server.is_up = self.model, False
        world.connect(job.server)
        job.replica = replace(
            job.replica, place=node, detail=node, url=url, since=now, until=now + self.limit
        )
        self._after(chance.uniform(*self.load_seconds), self._finish_loading, job)
        self._after(self.limit, self.end, job, End.TIME_LIMIT, "time limit")
        if self.preempted_an_hour:
            rate = -math.log(1 - self.preempted_an_hour) / 3600
            self._after(chance.expovariate(rate), self.end, job, End.TAKEN, "pre-empted")

    def _finish_loading(self, job):
        if cause := self.cause_of_death(job):
            self.end(job, End.DIED, "failed", cause)
        else:
            job.loaded, job.server.is_up = self._world.now, True


class Box(Cluster):
    """Fixed places, and no queue."""

    def __init__(self, world, replicas, slots, model):
        super().__init__(world, replicas, slots, model)
        self.places = [f"replica {number + 1}" for number in range(replicas)]
        world.project.set(server={"slurm": None, "python": "python3"})

    def add(self, place="", avoid=(), keep=False):
        self._answer()
        self.jobs.append(job := Job(Replica(str(len(self.jobs)), place, GPUS), avoid))
        self._begin(job, place)
        return job.replica
