"""The site whose replicas are Slurm jobs."""

import contextlib
import math
import re
import secrets
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from draftset.errors import InputError, TransientError
from draftset.families.family import Family
from draftset.launch.box import Box
from draftset.launch.cause import SEARCHED_LINES, cause_of_death
from draftset.launch.command import Command
from draftset.launch.ownership import is_another_live_run, may_clean_up_after, record_name, this_run
from draftset.launch.preflight import preflight_for_nodes
from draftset.launch.site import End, Replica
from draftset.launch.slurm.job import Job
from draftset.launch.slurm.login import Login, new_token
from draftset.launch.slurm.script import JobScript
from draftset.launch.slurm.tunnels import Tunnels
from draftset.launch.tail import readable
from draftset.launch.teardown import BUDGET, Teardown
from draftset.recipe.recipe import Recipe
from draftset.wording import counted, duration

_TUNNEL_SECONDS = 3  # of a look
_LAST_SECONDS = 8  # of a teardown, which are not spent on waiting for cancelled jobs to go
_ENDED_LOGS = 3  # at least, in `server logs`


class Cluster:
    places: Sequence[str] = ()

    def __init__(self, recipe: Recipe, family: Family, api_key: str) -> None:
        self._server = server = recipe.server
        assert server.slurm
        if server.unit:
            raise InputError(
                "A Slurm job is no systemd unit: leave out server.unit or server.slurm."
            )
        if len(server.hosts) > 1:
            raise InputError("With server.slurm, server.ssh is the login node: name only one.")
        self.replicas = server.replicas
        self._slurm = server.slurm
        self._recipes_key = api_key
        command = Command(recipe, family, api_key)
        if not (api_key or command.is_on_loopback):
            command = replace(command, api_key=secrets.token_urlsafe(32))
        self._command = command
        self._box = Box(server.hosts[0], command.api_key, command.backend.name)
        key_variables = [server.api_key_env, command.backend.key_variable]
        self._login = Login(self._box, record_name(recipe), key_variables)
        self._script = JobScript(command, server.slurm, self._login.job_name)
        self._tunnels = Tunnels(self._box, server)
        self._teardown = Teardown()

    def describe(self) -> str:
        self._script.require_sound()
        jobs = counted(self.replicas, "Slurm job")
        return f"Submit up to {jobs} on {self._box}.\n\nEach runs:\n\n{self._script.text()}"

    def open(self, keep: bool = False) -> list[Replica]:
        self._script.require_sound()
        with self._teardown.launch() as cancelled:
            settings = self._settings()
            found = [job for job in self._login.survey().values() if _may_take_over(job)]
            standing = [job for job in found if not self._replica(job).end]
            if not keep and any(job.is_kept and job.settings != settings for job in standing):
                raise InputError(
                    "The jobs that are kept for this recipe have other settings than it.\n"
                    "  Replace them with `draftset server up`, or use `draftset server down`."
                )
            fitting = [job for job in standing if job.settings == settings]
            if not fitting:  # first, so that a typo never costs the jobs that are running
                self._require_possible()
                preflight_for_nodes(self._box, self._command, self._script.trial_flags())
            adopted = [replace(j, owner=this_run(), is_kept=keep or j.is_kept) for j in fitting]
            with self._teardown.unless(cancelled):
                self._login.take_over(adopted)
                self._login.end([job for job in found if job not in fitting])
        return self._seen(adopted, [self._new_replica(job) for job in adopted])

    def add(self, place: str = "", avoid: Collection[str] = (), keep: bool = False) -> Replica:
        self._script.require_sound()
        key = self._command.api_key
        job = Job(new_token(), settings=self._settings(), owner=this_run(), is_kept=keep, key=key)
        with self._teardown.launch() as cancelled:
            options = self._options_avoiding(sorted(set(filter(None, avoid))))
            with self._teardown.unless(cancelled):
                job = self._login.submit(job, self._script.files(key), options)
        if cancelled.is_set() and not keep:  # the teardown may have tired of waiting
            self.give_back([self._new_replica(job)])
        return self._new_replica(job)

    def look(self, replicas: Sequence[Replica], in_use: Collection[str] = ()) -> list[Replica]:
        strays = self._login.strays
        jobs = self._login.survey([each.id for each in replicas if not each.end])
        looked_at = [jobs.get(each.id) or Job(each.id) for each in replicas]
        seen = self._seen(looked_at, replicas)
        unwanted = [j for j in jobs.values() if j.token in strays and (j.owner or j.listing)]
        # Such as a suspended one, which would go on later with nobody to use it.
        unwanted += [
            job
            for job, each in zip(looked_at, seen, strict=True)
            if each.end and job.can_be_cancelled and (job.is_kept or job.owner == this_run())
        ]
        self._login.end(unwanted)
        return seen

    def give_back(self, replicas: Sequence[Replica], *, are_hung: bool = False) -> None:
        jobs = self._login.survey()
        self._login.end(
            [
                job
                for each in replicas
                if (job := jobs.get(each.id))
                and (are_hung or each.end if job.is_kept else job.owner == this_run())
            ]
        )
        self._tunnels.close([each.id for each in replicas])

    def down(self, asked: bool = False) -> bool:
        try:
            return self._teardown.run(lambda left: self._end_ours(asked, left), asked)
        finally:
            self.close()

    def standing(self) -> list[Replica]:
        jobs = [job for job in self._login.survey().values() if not self._replica(job).end]
        jobs.sort(key=lambda job: int(job.id))
        return self._seen(jobs, [self._new_replica(job) for job in jobs], patience=60 + len(jobs))

    def logs(self, lines: int) -> dict[str, str]:
        jobs = {job.id: job for job in self._login.survey().values() if job.id}
        logs = self._login.logs(list(jobs.values()), lines, max(_ENDED_LOGS, self.replicas))
        keys = {number: job.key for number, job in jobs.items()}
        return {
            f"job {number}": readable(logs[number], lines, keys.get(number) or self._box.secret)
            for number in sorted(logs, key=int)
        }

    def close(self) -> None:
        self._tunnels.close()

    def _require_possible(self) -> None:
        with contextlib.suppress(TransientError):  # a full quota, which `add` will tell of
            self._login.try_request(self._script.options(), self._script.text())
        # Slurm takes such a job, and lets it wait for ever.
        needed = self._script.time_needed
        limits = self._login.time_limits(self._slurm.partition) if needed else {}
        longest = max(limits.values(), default=math.inf)
        if needed > longest:
            raise InputError(
                f"server.slurm.time is over the {duration(longest)} that the partition "
                f"{', '.join(limits)} allows.\n"
                "  Shorten it: a job gets a successor before its time is up."
            )

    def _options_avoiding(self, nodes: list[str]) -> list[str]:
        if nodes:
            with contextlib.suppress(InputError):
                self._login.try_request(self._script.options(nodes), self._script.text())
                return self._script.options(nodes)
        return self._script.options()

    def _end_ours(self, asked: bool, left: Callable[[], float]) -> bool:
        strays = self._login.strays
        try:
            jobs = self._login.survey(timeout=left()).values()
        except InputError:
            if asked:
                raise
            return False  # with no Slurm or no ssh, nothing can have been started
        ours = [
            job
            for job in jobs
            if asked or job.token in strays or (may_clean_up_after(job.owner) and not job.is_kept)
        ]
        self._login.end(ours, left())
        ending = [job for job in ours if job.is_in_queue]
        with contextlib.suppress(TransientError):  # they have been cancelled
            while ending and left() > _LAST_SECONDS:
                time.sleep(min(2, 0.2 + (BUDGET - left()) / 4))
                seen = self._login.survey(also=ending, timeout=left())
                ending = [job for job in ending if seen[job.token].is_in_queue]
        return any(job.can_be_cancelled for job in ours)

    def _seen(
        self, jobs: Sequence[Job], before: Sequence[Replica], patience: float = _TUNNEL_SECONDS
    ) -> list[Replica]:
        now = time.time()
        pairs = [
            (job, each if each.end else job.as_replica(each, now))
            for job, each in zip(jobs, before, strict=True)
        ]
        dead = [job for job, each in pairs if each.end is End.DIED and not each.cause]
        logs = self._login.logs(dead, SEARCHED_LINES) if dead else {}
        self._tunnels.close([each.id for _, each in pairs if each.end])
        addresses = {job.token: job.address for job, e in pairs if job.address and not e.end}
        urls = self._tunnels.urls(addresses, patience)
        return [
            replace(
                each,
                url=urls.get(each.id) or each.url,
                cause=self._cause(job, each, logs.get(job.id)) if job in dead else each.cause,
            )
            for job, each in pairs
        ]

    def _cause(self, job: Job, replica: Replica, log: str | None) -> str:
        if log is None:
            return (
                "It wrote no log. Its node must be able to write to ~/.local/state/draftset on "
                f"{self._box}.\nIf it cannot, set XDG_STATE_HOME there to a folder that they share."
            )
        backend = self._command.backend
        # What follows is the other nodes' servers being ended.
        log = re.sub(rf"(?ms)(^{backend.name} exited with status \d+$).*", r"\1", log)
        cause = cause_of_death(log, replica.api_key or self._box.secret, backend)
        if job.is_out_of_memory:
            return f"Slurm ended it for its memory. Add --mem to server.slurm.options.\n{cause}"
        if "execve()" in log:
            return f"Its node cannot run {self._command.python}. See server.python.\n{cause}"
        return cause

    def _replica(self, job: Job) -> Replica:
        return job.as_replica(self._new_replica(job), time.time())

    def _new_replica(self, job: Job) -> Replica:
        gpus = self._command.gpus * self._slurm.nodes
        return Replica(job.token, f"job {job.id}", gpus, api_key=job.key, is_kept=job.is_kept)

    def _settings(self) -> str:
        return self._script.settings(self._recipes_key)


def _may_take_over(job: Job) -> bool:
    return job.is_kept or not is_another_live_run(job.owner)
