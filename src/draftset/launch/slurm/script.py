"""What one replica asks of Slurm: its options, its job script, and the files that go with it."""

import hashlib
import json
import math
import re
import shlex
import textwrap
from importlib import resources

from draftset.errors import InputError
from draftset.launch.box import shell_path
from draftset.launch.command import Command
from draftset.launch.slurm.on_node import node_flags
from draftset.recipe.slurm import SlurmSettings, split_options
from draftset.wording import duration

_FOR_PYXIS = ("--container-", "--no-container-")
_BODY = """\
job=$1  # this job's own folder, which also holds its API key and server.env
ended() {{ (set -C; echo "$1" >"$job/ended") 2>/dev/null || true; }}
trap 'ended taken; exit 1' TERM
trap 'ended died; rm -f "$job/key" "$job/launch"; kill $watcher 2>/dev/null' EXIT

# A live run keeps touching the heartbeat, whose age is taken by the file system's clock.
heard=-{patience}
is_orphan() {{
  if [ -e "$job/kept" ]; then heard=$SECONDS
  elif touch "$job/now" && now=$(date +%s -r "$job/now") && beat=$(stat -c %Y - <"$job/heartbeat")
  then heard=$((SECONDS - now + beat)); fi 2>/dev/null
  ((SECONDS - heard >= {patience})) || return
  ended orphan; echo "Its run has not been heard from for {told}, so this job ends."
}}
is_orphan && exit
(until sleep 5; is_orphan; do kill -0 $$ || exit; done; scancel "$SLURM_JOB_ID" || kill $$) &
watcher=$!
{setup}
addresses=$(for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  scontrol --oneliner show node "$node" | sed -n 's/.* NodeAddr=\\([^ ]*\\).*/\\1/p'
done)

{comment}
srun --ntasks-per-node=1 --kill-on-bad-exit=1 --unbuffered --export=ALL --cpu-bind=none \\
  ${{SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}} \\
  {command}
"""
_SETUP = """
trap 'echo "This line of server.slurm.setup failed: $BASH_COMMAND"; exit 1' ERR
{lines}
trap - ERR
"""


class JobScript:
    """The same for every replica. It holds no secret, since `scontrol` can show it."""

    def __init__(self, command: Command, slurm: SlurmSettings, job_name: str) -> None:
        self._command = command
        self._server = command.recipe.server
        self._slurm = slurm
        self._job_name = job_name
        self._given = split_options(slurm.options)

    def require_sound(self) -> None:
        command = self._command
        command.require_sound()
        for flag in self._node_flags(command.backend.across_nodes):
            if command.gives(flag):
                raise InputError(f"Leave {flag} out of server.args: use server.slurm.nodes.")
        if command.gpus and self._server.env.get("CUDA_VISIBLE_DEVICES"):
            raise InputError(
                "Leave CUDA_VISIBLE_DEVICES out of server.env: Slurm chooses a job's GPUs."
            )
        if (asked := self._gpus_in_options()) not in (None, command.gpus):
            raise InputError(
                f"server.slurm.options asks for {asked} GPUs on each node, but the server would "
                f"use {command.gpus}.\n  Set server.gpus to the same number."
            )
        if not self._slurm.container and any(n.startswith(_FOR_PYXIS) for n, _ in self._given):
            raise InputError("server.slurm.options are for a container: name it in `container`.")

    def options(self, exclude: list[str] | None = None) -> list[str]:
        """For sbatch's command line too, where they outrank SBATCH_ variables."""
        slurm, gpus = self._slurm, self._command.gpus
        wanted = [f"gpu:{gpus}"] if gpus and self._gpus_in_options() is None else []
        ours = {
            "--job-name": self._job_name,
            "--partition": slurm.partition,
            "--account": slurm.account,
            "--time": _slurm_time(slurm.time) if slurm.time else "",
            "--nodes": str(slurm.nodes),
            "--ntasks-per-node": "1",
            "--gres": ",".join([*self._values("--gres"), *wanted]),
            "--exclude": ",".join([*self._values("--exclude", "-x"), *(exclude or [])]),
        }
        theirs = (
            _joined(name, value)
            for name, value in self._given
            if name not in (*ours, "-x") and not name.startswith(_FOR_PYXIS)
        )
        return [*(f"{n}={value}" for n, value in ours.items() if value), "--no-requeue", *theirs]

    def text(self) -> str:
        slurm = self._slurm
        # Over ssh there is no environment of the user's to inherit, so `module` would be missing.
        head = ["#!/bin/bash -l" if self._server.ssh else "#!/bin/bash"]
        head += [f"#SBATCH {_directive(option)}" for option in self.options()]
        server = f'{shell_path(self._command.python)} -B "$job/on_node.py" "$addresses"'
        lines = [*self._container_options(), server, *_wrapped(self._command.flags)]
        body = _BODY.format(
            patience=math.ceil(slurm.orphan_timeout),
            told=duration(slurm.orphan_timeout),
            setup=_SETUP.format(lines="\n".join(slurm.setup).strip()) if slurm.setup else "",
            comment=self._comment(),
            command=" \\\n  ".join(lines),
        )
        return "\n".join([*head, "", body])

    def files(self, key: str) -> dict[str, str]:
        """By their names in the job's folder."""
        source = resources.files("draftset.launch")
        return {
            "key": json.dumps(key),
            "launch": json.dumps(self._launch()),
            "job.sh": self.text(),
            "on_node.py": source.joinpath("slurm", "on_node.py").read_text(),
            "draftset/__init__.py": "",
            "draftset/launch/__init__.py": "",
            "draftset/launch/machine.py": source.joinpath("machine.py").read_text(),
        }

    def settings(self, recipes_key: str) -> str:
        """A job is adopted only if it was submitted with all of these."""
        command = self._command
        parts = [command.python, command.flags, command.gpus, command.recipe.model.version]
        parts += [self._server.env, self._server.port, self._slurm.model_dump(), recipes_key]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    @property
    def time_needed(self) -> float:
        """Of its partition. A QOS may lift that limit, and then only the queue can tell."""
        return 0 if self._values("--qos", "-q") else self._slurm.time or 0

    def trial_flags(self) -> list[str]:
        """Such as the first of several nodes will get."""
        return self._node_flags(self._launch()["across_nodes"])

    def _node_flags(self, template: object) -> list[str]:
        return node_flags(str(template), ["127.0.0.1"] * self._slurm.nodes, 0, 20_000)

    def _launch(self) -> dict[str, object]:
        command, backend = self._command, self._command.backend
        return {
            "title": backend.name,
            "entry": command.entry,
            "env": self._server.env,
            "key_variable": backend.key_variable,
            "bind": command.bind,
            "is_on_loopback": command.is_on_loopback,
            "port": self._server.port,
            "across_nodes": backend.across_nodes if self._slurm.nodes > 1 else "",
            "beyond_head": backend.beyond_head,
        }

    def _comment(self) -> str:
        command, backend = self._command, self._command.backend
        added = ["--port"] if command.bind else ["--host", "--port"]
        added += [word for word in self.trial_flags() if word.startswith("--")]
        variables = [*self._server.env, *([backend.key_variable] if command.api_key else [])]
        text = f"on_node.py runs {backend.module} with these flags, and adds {', '.join(added)}."
        text += f" It sets {', '.join(variables)}." if variables else ""
        return textwrap.fill(
            text, 98, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False
        )

    def _container_options(self) -> list[str]:
        if not self._slurm.container:
            return []
        weights = self._command.model_path
        mounts = [f"{weights}:{weights}"] if weights.startswith("/") else []
        mounts = list(dict.fromkeys(mounts + self._values("--container-mounts")))
        return [
            f"--container-image={shell_path(self._slurm.container)}",
            ",".join(['--container-mounts="$job:$job"', *map(shlex.quote, mounts)]),
            *(
                shlex.quote(_joined(name, value))
                for name, value in self._given
                if name.startswith(_FOR_PYXIS) and name != "--container-mounts"
            ),
        ]

    def _gpus_in_options(self) -> int | None:
        gres = ",".join(self._values("--gres")).split(",")
        kinds = [each for each in gres if re.match(r"(gres[:/])?gpu(:|$)", each)]
        kinds += [each for value in self._values("--gpus-per-node") for each in value.split(",")]
        counts = [each.rpartition(":")[2] for each in kinds]
        return sum(int(each) if each.isdecimal() else 1 for each in counts) if counts else None

    def _values(self, *names: str) -> list[str]:
        return [value for name, value in self._given if name in names and value]


def _wrapped(flags: list[str]) -> list[str]:
    """A line for each flag, with its values."""
    lines: list[str] = []
    for word in flags:
        if word.startswith("--") or not lines:
            lines.append(shlex.quote(word))
        else:
            lines[-1] += f" {shlex.quote(word)}"
    return lines


def _joined(name: str, value: str | None) -> str:
    return name if value is None else f"{name}={value}" if name.startswith("--") else name + value


def _directive(option: str) -> str:
    """sbatch has quoting of its own, in which a backslash always escapes."""
    if re.fullmatch(r"[\w,.:=+@/\[\]-]+", option):
        return option
    return '"' + re.sub(r'(["\\])', r"\\\1", option) + '"'


def _slurm_time(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"
