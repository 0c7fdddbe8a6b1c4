"""The `server.slurm` section."""

import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_serializer, field_validator

from draftset.settings import Seconds, Settings, Texts

# Options that `options` may not hold, by what to write instead.
_RESERVED = {
    "use the key `partition`": "--partition -p",
    "use the key `account`": "--account -A",
    "use the key `time`": "--time -t",
    "use the key `nodes`": "--nodes -N",
    "use the key `container`": "--container-image --container",
    "use `server.replicas`": "--array -a",
    "use `server.gpus`, and --gres=gpu:TYPE:COUNT for a type": (
        "--gpus -G --gpus-per-task --gpus-per-socket"
    ),
    "a job has one task on each node, which --cpus-per-task gives its CPUs": (
        "--ntasks -n --ntasks-per-node --ntasks-per-gpu --tasks-per-node"
    ),
    "a job's log is read with `draftset server logs`": "--output -o --error -e --open-mode",
    "a job that ends is replaced at once": "--requeue",
    "draftset could not find its jobs again": (
        "--job-name -J --clusters -M --uid --wrap --wait -W --quiet -Q --test-only "
        "--help -h --usage --version -V"
    ),
}


def clock_seconds(text: str) -> int | None:
    """Of a length of time as Slurm prints it: 1-04:30:00, 4:30:00 or 30:00."""
    if found := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text, re.ASCII):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return None


def split_options(lines: list[str]) -> list[tuple[str, str | None]]:
    """Each option with its value, however that was joined to it."""
    options: list[tuple[str, str | None]] = []
    for word in shlex.split("\n".join(lines).replace("\\\n", " ")):
        if not word.isprintable():
            raise ValueError("an option may hold no control characters")
        if found := re.fullmatch(r"(--[a-z][\w-]*)(?:=(.*))?|(-[A-Za-z])(.+)?", word):
            options.append((found[1], found[2]) if found[1] else (found[3], found[4]))
        elif options and options[-1][1] is None:
            options[-1] = options[-1][0], word
        else:
            raise ValueError(f"{word!r} is not an option of sbatch such as --qos=high")
    return options


def _sbatch_options(lines: list[str]) -> list[str]:
    for name, _ in split_options(lines):
        # sbatch also takes an option's beginning for the option.
        for is_meant in str.__eq__, str.startswith:
            for fix, reserved in _RESERVED.items():
                if any(is_meant(each, name) for each in reserved.split()):
                    raise ValueError(f"leave out {name}: {fix}")
    return lines


def _one_word(text: str) -> str:
    if " " in text or not text.isprintable():
        raise ValueError("write one word; further options of sbatch go in `options`")
    return text


_Word = Annotated[str, AfterValidator(_one_word)]


class SlurmSettings(Settings):
    """Each replica is a Slurm job. `slurm: {}` takes the cluster's defaults."""

    partition: _Word = ""
    """By default, the cluster's own. Commas join several."""
    time: Seconds | None = None
    """Each job's time limit, such as `4h` or `04:00:00`. By default, the partition's."""
    nodes: int = Field(default=1, ge=1)
    """For one replica."""
    account: _Word = ""
    """The account that is charged."""
    options: Annotated[Texts, AfterValidator(_sbatch_options)] = []
    """Further options for `sbatch`, such as `--exclusive` or `--cpus-per-task=32`. Those that
    begin with `--container-` go to `srun`."""
    setup: Texts = []
    """Lines of bash that the job runs first, outside any container, such as `module load cuda`."""
    container: _Word = ""
    """An image that pyxis runs the server in. `server.python` is then the image's."""
    orphan_timeout: Seconds = 900
    """A job ends itself when its run has not been heard from for this long."""

    @field_validator("time", mode="before")
    @classmethod
    def _read_slurms_spelling(cls, time: Any) -> Any:
        """A bare number is minutes to Slurm and seconds in a recipe, and 4:00 is four minutes."""
        if isinstance(time, int | float) or re.fullmatch(r"[\d.]+(:\d+)?", str(time)):
            raise ValueError(f"{time} could be read in two ways: write it like 30m, 4h or 04:00:00")
        if isinstance(time, str) and re.fullmatch(r"\d+-\d+(:\d+)?", time):
            time += ":00" * (2 - time.count(":"))
        return clock_seconds(str(time)) or time

    @field_validator("time", "orphan_timeout")
    @classmethod
    def _is_a_minute_or_more(cls, seconds: float | None) -> float | None:
        if seconds is not None and seconds < 60:
            raise ValueError("the shortest is one minute: write 1m or more")
        return seconds

    @field_serializer("time")
    def _with_its_unit(self, seconds: float | None) -> str | None:
        return None if seconds is None else f"{seconds:.0f}s"
