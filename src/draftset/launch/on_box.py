"""What is done on the GPU box. draftset is not installed there, so this file's text is piped to
the recipe's Python: it may use only the standard library of Python 3.9.

A server is a process group, filed under XDG_STATE_HOME with its leader's identity. A pid that
has since been given to another process is therefore never signalled.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import random
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ANSWER = "draftset-answer:"
LINUX = sys.platform == "linux"
TAIL_BYTES = 8 << 20
GPU_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

# With DP attention, SGLang also takes its port plus 13, and plus 233 to 239. Servers this far
# apart never meet. From 22,000 up, SGLang 1.0 picks a port for NCCL.
PORT_STEP = 50
SERVER_PORTS = range(12_000, 22_000, PORT_STEP)

# ~/ is the home folder at the start of a word or of a flag's value, and nowhere else.
HOME_PREFIX = re.compile(r"^(--[\w-]+=)?~/")

# The group's leader outlasts the server, to log how it ended and to free the GPUs of its orphans.
LEADER = 'trap : TERM; "$@"; echo "{title} exited with status $?"; {tidy}kill -s KILL 0'


def answer(action: Callable[..., Any], calls: str) -> None:
    try:
        arguments = json.loads(calls)
        with ThreadPoolExecutor(len(arguments)) as threads:
            answers = list(threads.map(lambda each: action(**each), arguments))
        print(ANSWER + json.dumps(answers))
    except OSError as error:
        sys.exit(str(error))


def check(
    python: str,
    program: str,
    flags: list[str],
    env: dict[str, str],
    model_path: str,
    patience: float,
) -> dict[str, str]:
    """What is wrong with a launch, as far as can be told without loading the model."""
    weights = expand_home(model_path)
    if weights.startswith("/") and not Path(weights).exists():
        return {"fault": "weights", "said": weights}
    try:
        done = subprocess.run(
            [expand_home(python), "-c", program, *map(expand_home, flags)],
            env=environment_for(python, env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=patience,
        )
    except subprocess.TimeoutExpired:
        return {}  # a cold network disk is no reason to refuse the launch
    said = done.stderr.decode(errors="replace")
    return {"fault": "server", "said": said} if done.returncode else {}


def inspect(name: str) -> dict[str, Any]:
    """The server's record, with whether it is `alive`, its `age` and any `key` that was made for
    it. Empty if none is filed."""
    try:
        path = _path(name, "json")
        record = {"started": path.stat().st_mtime, **json.loads(path.read_text()), "key": ""}
    except (FileNotFoundError, ValueError):
        return {}
    with contextlib.suppress(FileNotFoundError):
        record["key"] = _path(name, "key").read_text()
    alive = identity(record["pid"]) == record["identity"]
    return {**record, "alive": alive, "age": max(0, time.time() - record["started"])}


def find(prefix: str) -> dict[str, dict[str, Any]]:
    """The records whose names begin so."""
    names = [path.stem for path in _path("", "json").parent.glob(f"{prefix}*.json")]
    records = {name: inspect(name) for name in names}
    return {name: record for name, record in records.items() if record}


def see_gpus() -> dict[str, Any]:
    """The `variables` that choose GPUs here, and the `count` of all. 0 if nothing can tell."""
    variables = {name: os.environ[name] for name in GPU_VARIABLES if name in os.environ}
    return {"variables": variables, "count": _nvidia_gpus() or _amd_gpus()}


def start(
    name: str,
    title: str,
    command: list[str],
    env: dict[str, str],
    secrets: dict[str, str],
    bind: str,
    port: int,
    notes: dict[str, Any],
    last_port: int = 0,
    made_key: str = "",
) -> dict[str, Any]:
    """The new server's record, or why there is none."""
    with _locked(name), _locked("ports"):
        if _members(inspect(name), name):
            return {"fault": "running"}
        port = port or _unclaimed_port(bind, last_port)
        if fault := port_fault(bind, port):
            return {"fault": "port", "said": fault, "port": port}
        log = _path(name, "log")
        with contextlib.suppress(FileNotFoundError):
            log.replace(_path(name, "log.1"))
        key = _path(name, "key")
        key.unlink(missing_ok=True)
        if made_key:
            with open(key, "w", opener=_private) as file:
                file.write(made_key)
        tidy = f"rm -f {shlex.quote(str(key))}; " if made_key else ""
        script = LEADER.format(title=title, tidy=tidy)
        with open(log, "ab", opener=_private) as output:
            leader = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    script,
                    "draftset",
                    *map(expand_home, command),
                    "--port",
                    str(port),
                ],
                env={**environment_for(command[0], env), **secrets},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        # One that has ended already has no identity, and must never match a later process.
        facts = {"pid": leader.pid, "identity": identity(leader.pid) or "ended", "port": port}
        record = {**notes, **facts, "log": str(log), "started": time.time()}
        try:
            _file(name, record)
        except OSError:
            os.killpg(leader.pid, signal.SIGKILL)  # nobody could find it again
            key.unlink(missing_ok=True)
            raise
        return {**record, "key": made_key, "age": 0}


def adopt(name: str, notes: dict[str, Any]) -> None:
    with _locked(name):
        if record := inspect(name):
            _file(name, {**record, **notes, "key": ""})


def stop(name: str, pid: int, grace: float, patience: float) -> bool:
    """Whether the group is gone. SGLang's drain has no deadline, so SIGKILL follows SIGTERM."""
    with _locked(name):
        record = inspect(name)
        if record.get("pid") != pid:
            return True
        for number, wait in ((signal.SIGTERM, grace), (signal.SIGKILL, patience)):
            deadline = time.monotonic() + wait
            if _members(record, name):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, number)
            while _members(record, name) and time.monotonic() < deadline:
                time.sleep(0.05)
        if _members(record, name):
            return False
        _path(name, "key").unlink(missing_ok=True)
        _path(name, "json").unlink()
        return True


def read(name: str, lines: int) -> str:
    try:
        with _path(name, "log").open("rb") as log:
            skipped = log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            whole_lines = log.read().rstrip().split(b"\n")[1 if skipped else 0 :]
    except FileNotFoundError:
        return ""
    return b"\n".join(whole_lines[-lines:]).decode(errors="replace")


def identity(pid: int) -> str:
    """Tells a process from every other that had or will have its pid. Empty if it has ended."""
    if not LINUX:
        state, _, began = _ps("-o", "stat=,lstart=", "-p", str(pid)).strip().partition(" ")
        return "" if state.startswith("Z") else began.strip()
    fields = _stat(pid)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{fields[19]}@{boot}" if fields else ""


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


def _unclaimed_port(address: str, last: int) -> int:
    """A server does not listen until it has loaded, so only its record shows its port."""
    taken = {record["port"] for record in find("").values() if record["alive"]}
    if last and last not in taken and not port_fault(address, last):
        return last
    return free_port(address, taken, SERVER_PORTS)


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


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _members(record: dict[str, Any], name: str) -> list[int]:
    """The group's living processes, if it is still the group that we started."""
    if not record:
        return []
    group = record["pid"]
    if not LINUX:
        rows = [row.split() for row in _ps("-A", "-o", "pid=,pgid=,stat=").splitlines()]
        pids = [int(pid) for pid, pgid, state in rows if int(pgid) == group and state[0] != "Z"]
        return pids if record["alive"] else []
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal()]
    pids = [pid for pid in pids if _stat(pid)[2:3] == [str(group)]]
    # With the leader gone, only their writing to our log shows that they are ours.
    ours = record["alive"] or any(_writes_to(pid, _path(name, "log")) for pid in pids)
    return pids if ours else []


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


def expand_home(word: str) -> str:
    return HOME_PREFIX.sub(lambda match: f"{match[1] or ''}{Path.home()}/", word)


def environment_for(python: str, env: dict[str, str]) -> dict[str, str]:
    """As if the environment were activated: SGLang's kernels are built with its `ninja`."""
    path = os.get_exec_path()
    if "/" in python:
        path.insert(0, str(Path(expand_home(python)).parent))
    given = {name: expand_home(value) for name, value in env.items()}
    return {**os.environ, "PATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1", **given}


def _path(name: str, suffix: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    # A cluster's boxes share one home. A Mac's name changes with its network.
    machine = socket.gethostname() if LINUX else "local"
    return state / "draftset" / "servers" / machine / f"{name}.{suffix}"


def _file(name: str, record: dict[str, Any]) -> None:
    draft = _path(name, "new")
    draft.write_text(json.dumps(record))
    draft.replace(_path(name, "json"))


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    path = _path(name, "lock")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
