"""What is done on the login node. It needs only a shell: the server's Python may not be there.

Each job has a folder in the home that the nodes share, and its script is submitted from there.
`squeue` shows that path, so a job is ours only if both its path and its id are the ones filed.
"""

import json
import math
import os
import re
import secrets
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from draftset.errors import InputError, TransientError
from draftset.launch.box import CANNOT_RUN, Box
from draftset.launch.on_box import TAIL_BYTES
from draftset.launch.slurm.job import Job, Listing
from draftset.recipe.slurm import clock_seconds

TIMEOUT = 45
LOGS_KEPT = 50
_TOKEN = "[0-9a-f]{16}"
_LISTING = re.compile("(?m)^" + r"([^|\n]*)\|" * 7 + rf".*/jobs/({_TOKEN})/job\.sh")
_FILED = ("record", "id", "kept", "key", "address", "ended")
_PASSING = re.compile(
    r"(?i)unable to contact|timed out|zero bytes|temporarily|standby|communication"
    r"|connect(ion)? (refused|failure)|submit(job|.?limit)|inactive or drain|nodes are busy"
    r"|required node not"
)
# Left over from a job that draftset itself runs in, or set to filter the user's own commands.
_UNSET = (
    r"env | sed -nE '/^SLURM_(CONF|CONF_SERVER|JWT|CLUSTERS)=/d; "
    r"s/^((SLURM|SRUN|SQUEUE|SCANCEL|PREFECT)_[A-Z0-9_]*|SBATCH_(WAIT|ARRAY_INX|ERROR))=.*/\1/p'"
)


def new_token() -> str:
    return secrets.token_hex(8)


class Login:
    def __init__(self, box: Box, name: str, key_variables: Collection[str]) -> None:
        self.box = box
        self.job_name = f"draftset-{name}"
        self._boundary = secrets.token_hex(8)
        # What this process submitted or adopted is still its own if the folder cannot be read.
        self._known: dict[str, Job] = {}
        # sbatch hands the whole environment to the controller.
        keyed = [n for n, value in os.environ.items() if value and value.strip() == box.secret]
        hidden = (n for n in {*key_variables, *keyed} if n.isascii() and n.isidentifier())
        self._prelude = (
            f'folder="${{XDG_STATE_HOME:-$HOME/.local/state}}"/draftset/slurm/{name}\n'
            f"unset $({_UNSET}) {' '.join(hidden)}\n"
        )

    def try_request(self, options: list[str], script: str) -> None:
        """Raises unless Slurm would take it."""
        self._sbatch(f"printf %s {shlex.quote(script)} | sbatch --test-only {shlex.join(options)}")

    def time_limits(self, partitions: str) -> dict[str, float]:
        """Of those partitions, or of the default one."""
        script = 'echo "$SBATCH_PARTITION"; scontrol --all --oneliner show partition'
        inherited, *lines = self._run(script, "list the partitions").split("\n")
        names = partitions or inherited
        rows = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if "MaxTime=" in line)
        return {
            row["PartitionName"]: clock_seconds(row["MaxTime"]) or math.inf
            for row in rows
            if (row["PartitionName"] in names.split(",") if names else row["Default"] == "YES")
        }

    @property
    def strays(self) -> list[str]:
        """The tokens of jobs that Slurm may have taken without saying so."""
        return [token for token, job in self._known.copy().items() if not job.id]

    def submit(self, job: Job, files: dict[str, str], options: list[str]) -> Job:
        """The job with its id."""
        try:
            self._known[job.token] = job = replace(job, id=self._submit(job, files, options))
        except TransientError:
            self._known[job.token] = Job(job.token)
            raise
        except InputError:
            self.end([job])
            raise
        return job

    def _submit(self, job: Job, files: dict[str, str], options: list[str]) -> str:
        files = _notes(job) | files
        # printf is built into the shell, so its argument is on no command line.
        writes = " && ".join(f"printf %s {shlex.quote(t)} >{name}" for name, t in files.items())
        said = self._sbatch(
            f'job="$folder"/jobs/{job.token}\n'
            f'(umask 077; mkdir -p "$job/draftset/launch" && cd "$job" && {writes}) || exit\n'
            'log=$(printf %s "$job/log" | sed s/%/%%/g)\n'
            f'sbatch --parsable --output="$log" {shlex.join(options)} "$job/job.sh" "$job" '
            '>"$job/id" && cat "$job/id"'
        )
        if not (number := _id_in(said)):
            raise TransientError(f"sbatch on {self.box} gave no job id:\n{self.box.quote(said, 5)}")
        return number

    def survey(
        self, beating: Collection[str] = (), also: Collection[Job] = (), timeout: float = TIMEOUT
    ) -> dict[str, Job]:
        """Every job that has a folder, is known, or is `also` asked for, by their tokens.

        Heartbeats come first, so that a controller that is down costs no job.
        """
        known = self._known.copy() | {job.token: job for job in also}
        hearts = " ".join(f'"$folder"/jobs/{token}/heartbeat' for token in beating)
        said = self._run(
            f"{f'touch -c {hearts}' if beating else ''}\n"
            f'squeue --all --noheader --states=all --user="$(id -u)" --name={self.job_name} '
            f"--format='%i|%T|%r|%N|%M|%L|%P|%o' || exit\necho {self._boundary}\n"
            'cd "$folder/jobs" 2>/dev/null || exit 0\n'
            f"grep -sH '' {' '.join(f'*/{name}' for name in _FILED)}; true",
            "list the jobs",
            timeout,
        )
        queue, _, folders = said.partition(self._boundary)
        filed: dict[str, dict[str, str]] = defaultdict(dict, {token: {} for token in known})
        for token, name, text in re.findall(rf"(?m)^({_TOKEN})/(\w+):(.*)", folders):
            filed[token][name] = text
        listed = defaultdict(list)
        for *fields, token in _LISTING.findall(queue):
            listed[token].append(_listing(*fields))
        return {t: _job(known.get(t) or Job(t), files, listed[t]) for t, files in filed.items()}

    def take_over(self, jobs: Sequence[Job]) -> None:
        steps = [
            f'printf %s {shlex.quote(text)} >new && mv new "{job.token}/{name}"'
            for job in jobs
            for name, text in _notes(job).items()
        ]
        if steps:
            self._run(" &&\n".join(['umask 077 && cd "$folder/jobs"', *steps]), "adopt the jobs")
        self._known.update({job.token: job for job in jobs})

    def end(self, jobs: Sequence[Job], timeout: float = TIMEOUT) -> None:
        """Cancel them, and keep only their logs. A job whose folder is gone ends itself."""
        if not jobs:
            return
        ids = " ".join(job.id for job in jobs if job.can_be_cancelled)
        moves = "".join(
            f"mv jobs/{j.token}/log logs/{j.id}.log 2>/dev/null\n" for j in jobs if j.id
        )
        self._run(
            f"{f'scancel --quiet {ids} || exit' if ids else ''}\n"
            f'cd "$folder" 2>/dev/null && mkdir -p logs || exit 0\n{moves}'
            f"rm -rf {' '.join(f'jobs/{job.token}' for job in jobs)}\n"
            f"cd logs && rm -f $(ls -t | tail -n +{LOGS_KEPT + 1})",
            "cancel the jobs",
            timeout,
        )
        for job in jobs:
            if job.id:
                self._known.pop(job.token, None)

    def logs(self, jobs: Sequence[Job], lines: int, of_ended: int = 0) -> dict[str, str]:
        """By job id, with the latest that have no folder any more. A missing one is left out."""
        shows = "".join(f"show {job.id} jobs/{job.token}/log\n" for job in jobs if job.id)
        said = self._run(
            f'show() {{ [ -e "$2" ] && echo "{self._boundary}$1" && '
            f'tail -c {TAIL_BYTES} "$2" | tail -n {lines}; }}\ncd "$folder" 2>/dev/null || exit 0\n'
            f"for log in $(ls -tr logs 2>/dev/null | tail -n {of_ended}); do\n"
            f'show "${{log%.log}}" "logs/$log"; done\n{shows}true',
            "read the jobs' logs",
        )
        parts = (part.partition("\n") for part in said.split(self._boundary)[1:])
        return {number: log for number, _, log in parts}

    def _sbatch(self, script: str) -> str:
        done = self.box.run(self._prelude + script, TIMEOUT)
        if done.returncode in CANNOT_RUN or _PASSING.search(done.stderr):
            self._require(done.returncode, done.stderr, "submit a job")
        if done.returncode:
            raise InputError(
                f"Slurm on {self.box} refuses the job:\n{self.box.quote(done.stderr, 5)}\n"
                "  Compare server.slurm and server.gpus with what `sinfo` shows there."
            )
        return done.stdout

    def _run(self, script: str, purpose: str, timeout: float = TIMEOUT) -> str:
        done = self.box.run(self._prelude + script, timeout)
        self._require(done.returncode, done.stderr, purpose)
        return done.stdout

    def _require(self, status: int, said: str, purpose: str) -> None:
        if status in CANNOT_RUN:
            raise InputError(
                f"server.slurm needs sbatch, squeue, scancel and scontrol on {self.box}:\n"
                f"{self.box.quote(said, 2)}\n  Run draftset on a login node, or name one in "
                "server.ssh whose ~/.bashrc puts them on PATH."
            )
        if status:
            raise TransientError(
                f"Could not {purpose} on {self.box} for now:\n{self.box.quote(said, 5)}"
            )


def _notes(job: Job) -> dict[str, str]:
    record = json.dumps({"settings": job.settings, "owner": job.owner})
    return {"record": record, "heartbeat": ""} | ({"kept": "yes"} if job.is_kept else {})


def _id_in(said: str) -> str:
    """A site's sbatch may print more, and a federation adds its cluster's name."""
    found = re.findall(r"(?m)^(\d+)(?:;.*)?$", said)
    return found[-1] if found else ""


def _listing(
    number: str, state: str, reason: str, nodes: str, used: str, left: str, partitions: str
) -> Listing:
    seconds_left = clock_seconds(left)
    # Slurm calls a negative length INVALID, as it is when a job has run over.
    limit = (0 if left == "INVALID" else math.inf) if seconds_left is None else seconds_left
    return Listing(number, state, reason, nodes, clock_seconds(used) or 0, limit, partitions)


def _job(known: Job, files: dict[str, str], listings: list[Listing]) -> Job:
    number = _id_in(files.get("id", "")) or known.id or (listings[0].id if listings else "")
    record, address = _parsed(files, "record") or {}, _parsed(files, "address")
    return Job(
        known.token,
        number,
        record.get("settings", known.settings),
        record.get("owner", known.owner),
        "kept" in files or known.is_kept,
        _parsed(files, "key") or known.key,
        address and (address["host"], address["port"]),
        files.get("ended", ""),
        next((each for each in listings if each.id == number), None),
    )


def _parsed(files: dict[str, str], name: str) -> Any:
    try:
        return json.loads(files[name])
    except (KeyError, ValueError):  # a full disk cuts a file short
        return None
