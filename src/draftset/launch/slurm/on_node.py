"""What `srun` runs on each of a job's nodes: it picks the ports, and starts and ends the server.

draftset is not installed there, so this file and machine.py are copied into the job's folder. They
may use only the standard library of Python 3.9.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from draftset.launch.machine import environment_for, expand_home, free_port, port_fault

GRACE = 3  # SGLang's drain has no deadline, and the replies go on elsewhere
# Jobs that share a node cannot see each other's choice until they listen, so it is a wide one.
PORTS = range(12_000, 22_000)
MEETING_PORTS = 8  # both servers also use some that follow the one they are told


def main(job: Path, addresses: list[str], flags: list[str]) -> int:
    launch = json.loads((job / "launch").read_text())
    rank = int(os.environ["SLURM_NODEID"])
    host = launch["bind"] or addresses[rank]
    if rank:
        port, meeting_port = free_port(host, among=PORTS), _heads_address(job)["meeting_port"]
    else:
        port, meeting_port = _publish_address(job, launch, host, addresses[0])
    flags = [*map(expand_home, flags), *([] if launch["bind"] else ["--host", host])]
    flags += ["--port", str(port)]
    flags += node_flags(launch["across_nodes"], addresses, rank, meeting_port)
    flags += launch["beyond_head"].split() if rank else []
    env = environment_for(sys.executable, launch["env"])
    if key := json.loads((job / "key").read_text()):
        env[launch["key_variable"]] = key
    return _serve(job, launch["title"], [sys.executable, *launch["entry"], *flags], env)


def node_flags(template: str, addresses: list[str], rank: int, meeting_port: int) -> list[str]:
    head = addresses[0]
    return template.format(
        nodes=len(addresses),
        rank=rank,
        head=head,
        meeting=f"[{head}]:{meeting_port}" if ":" in head else f"{head}:{meeting_port}",
        meeting_port=meeting_port,
        next_port=meeting_port + 1,
    ).split()


def _publish_address(job: Path, launch: dict[str, Any], host: str, node: str) -> tuple[int, int]:
    here, login = socket.gethostname(), os.environ.get("SLURM_SUBMIT_HOST", "")
    if launch["is_on_loopback"] and here.partition(".")[0] != login.partition(".")[0]:
        sys.exit(f"server.bind is {host}, which {login} cannot reach on {here}. Leave `bind` out.")
    port = launch["port"] or free_port(host, among=PORTS)
    if fault := port_fault(host, port):
        sys.exit(f"Cannot listen on {host} port {port}: {fault}. See server.bind and server.port.")
    meeting_port = _free_ports(node, but=port) if launch["across_nodes"] else 0
    reached_at = node if host in ("0.0.0.0", "::") else host
    draft = job / "address.new"
    draft.write_text(json.dumps({"host": reached_at, "port": port, "meeting_port": meeting_port}))
    draft.replace(job / "address")
    return port, meeting_port


def _free_ports(address: str, but: int) -> int:
    for _ in range(100):
        first = free_port(address, among=PORTS)
        ports = range(first, first + MEETING_PORTS)
        if but not in ports and not any(port_fault(address, port) for port in ports):
            return first
    sys.exit(f"Cannot listen on {address}, this node's NodeAddr: {port_fault(address, first)}.")


def _heads_address(job: Path) -> Any:
    while job / "address" not in job.iterdir():  # NFS remembers a name that it did not find
        time.sleep(0.2)
    return json.loads((job / "address").read_text())


def _serve(job: Path, title: str, command: list[str], env: dict[str, str]) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
    server = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
    while server.poll() is None and not signals:
        time.sleep(0.1)
    time.sleep(0.2)  # Slurm may have signalled the server first
    if signals:
        _note_end(job, "taken")
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(GRACE)
    else:
        _note_end(job, "died")
        status = server.returncode if server.returncode >= 0 else 128 - server.returncode
        print(f"{title} exited with status {status}", flush=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)  # its orphans hold the GPUs
    return 1  # so that srun ends the other nodes' too


def _note_end(job: Path, how: str) -> None:
    """The first note stands: when one node's server dies, the others are told to end."""
    with contextlib.suppress(OSError), (job / "ended").open("x") as note:
        print(how, file=note)


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent, sys.argv[1].split(), sys.argv[2:]))
