"""What the machine that this runs on has: processes, ports, GPUs and an environment.

It is sent to boxes and to Slurm's nodes, so it may use only the standard library of Python 3.9.
"""

from __future__ import annotations

import os
import random
import re
import socket
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

LINUX = sys.platform == "linux"
GPU_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

# ~/ is the home folder at the start of a word or of a flag's value, and nowhere else.
HOME_PREFIX = re.compile(r"^(--[\w-]+=)?~/")


def identity(pid: int) -> str:
    """Tells a process from every other that had or will have its pid. Empty if it has ended."""
    if not LINUX:
        state, _, began = _ps("-o", "stat=,lstart=", "-p", str(pid)).strip().partition(" ")
        return "" if state.startswith("Z") else began.strip()
    fields = _stat(pid)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{fields[19]}@{boot}" if fields else ""


def group_members(group: int, has_leader: bool, log: Path) -> list[int]:
    """The group's living processes, if it is still the group that was started with this log."""
    if not LINUX:
        rows = [row.split() for row in _ps("-A", "-o", "pid=,pgid=,stat=").splitlines()]
        pids = [int(pid) for pid, pgid, state in rows if int(pgid) == group and state[0] != "Z"]
        return pids if has_leader else []
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal()]
    pids = [pid for pid in pids if _stat(pid)[2:3] == [str(group)]]
    # With the leader gone, only their writing to our log shows that they are ours.
    return pids if has_leader or any(_writes_to(pid, log) for pid in pids) else []


def free_port(
    address: str, taken: Collection[int] = (), among: Sequence[int] = range(20_000, 30_000)
) -> int:
    """Below the range that kernels give to clients, so none takes it while the model loads."""
    ports = [port for port in among if port not in taken] or list(among)
    ports = random.SystemRandom().sample(ports, min(100, len(ports)))
    return next((port for port in ports if not port_fault(address, port)), ports[0])


def port_fault(address: str, port: int) -> str:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return error.strerror or str(error)
    return ""


def visible_gpus() -> dict[str, Any]:
    """The `variables` that choose GPUs here, and the `count` of all. 0 if nothing can tell."""
    variables = {name: os.environ[name] for name in GPU_VARIABLES if name in os.environ}
    return {"variables": variables, "count": _nvidia_gpus() or _amd_gpus()}


def expand_home(word: str) -> str:
    return HOME_PREFIX.sub(lambda match: f"{match[1] or ''}{Path.home()}/", word)


def environment_for(python: str, env: dict[str, str]) -> dict[str, str]:
    """As if the environment were activated: SGLang's kernels are built with its `ninja`."""
    path = os.get_exec_path()
    if "/" in python:
        path.insert(0, str(Path(expand_home(python)).parent))
    given = {name: expand_home(value) for name, value in env.items()}
    return {**os.environ, "PATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1", **given}


def _stat(pid: int) -> list[str]:
    """/proc/PID/stat from the state on. Empty for a process that has ended, a zombie included."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
    return [] if fields[:1] == ["Z"] else fields


def _writes_to(pid: int, log: Path) -> bool:
    try:
        return log.samefile(f"/proc/{pid}/fd/1")
    except OSError:
        return False


def _ps(*arguments: str) -> str:
    env = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}
    return subprocess.run(["ps", *arguments], env=env, capture_output=True, text=True).stdout


def _nvidia_gpus() -> int:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith(b"GPU ") for line in listed.splitlines())


def _amd_gpus() -> int:
    """The other variables count within those that ROCR_VISIBLE_DEVICES leaves."""
    if visible := os.environ.get("ROCR_VISIBLE_DEVICES"):
        return len(visible.split(","))
    try:
        nodes = Path("/sys/class/kfd/kfd/topology/nodes").glob("*/gpu_id")
        return sum(node.read_text().strip() != "0" for node in nodes)  # a CPU's is 0
    except OSError:
        return 0
