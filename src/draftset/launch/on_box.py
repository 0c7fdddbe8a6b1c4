"""What is done on the GPU box. draftset is not installed there, so this file and machine.py are
piped to the recipe's Python: they may use only the standard library of Python 3.9.

A server is a process group, filed under XDG_STATE_HOME with its leader's identity. A pid that
has since been given to another process is therefore never signalled.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from draftset.launch.machine import (
    LINUX,
    environment_for,
    expand_home,
    free_port,
    group_members,
    identity,
    port_fault,
    visible_gpus,
)

ANSWER = "draftset-answer:"
TAIL_BYTES = 8 << 20

# With DP attention, SGLang also takes its port plus 13, and plus 233 to 239. Servers this far
# apart never meet. From 22,000 up, SGLang 1.0 picks a port for NCCL.
PORT_STEP = 50
SERVER_PORTS = range(12_000, 22_000, PORT_STEP)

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
    return visible_gpus()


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


def _unclaimed_port(address: str, last: int) -> int:
    """A server does not listen until it has loaded, so only its record shows its port."""
    taken = {record["port"] for record in find("").values() if record["alive"]}
    if last and last not in taken and not port_fault(address, last):
        return last
    return free_port(address, taken, SERVER_PORTS)


def _members(record: dict[str, Any], name: str) -> list[int]:
    return group_members(record["pid"], record["alive"], _path(name, "log")) if record else []


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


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
