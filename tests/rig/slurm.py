"""Real Slurm on loopback. Each node has two CPUs and two make-believe GPUs.

    from tests.rig.slurm import cluster  # noqa: F401

| Partition | Nodes | |
|---|---|---|
| `main`, the default | n1 to n4 | n2's NodeAddr is a name, and the others' is 127.0.0.1 |
| `short` | n1 to n4 | allows ten minutes |
| `aside` | n5 to n7 | for long waits that go on beside other tests |
| `urgent` | n5 to n7 | pre-empts the jobs in `aside` |

The fixture sets SLURM_CONF. Without it, Slurm's commands would look for a cluster on the network.
"""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.rig import needs
from tests.rig.processes import Process, free_port

NODES = [f"n{number}" for number in range(1, 8)]
CONFIG = """
ClusterName=loopback
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
ReturnToService=2
GresTypes=gpu
{nodes}
PartitionName=main Nodes=n[1-4] Default=YES
PartitionName=short Nodes=n[1-4] MaxTime=10
PartitionName=aside Nodes=n[5-7]
PartitionName=urgent Nodes=n[5-7] PriorityTier=2 PreemptMode=OFF
"""


class LoopbackCluster:
    def __init__(self, folder, cleanup):
        self.config = folder / "slurm.conf"
        self._env = {"SLURM_CONF": str(self.config)}
        self._configure(folder)
        munge = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge += ["--foreground", "--force", f"--socket={folder}/munge.socket"]
        munged = self._start(cleanup, "munged", *munge)
        munged.wait_until((folder / "munge.socket").exists, timeout=30, every=0.02)
        controller = self._start(cleanup, "slurmctld", "-D", "-c")
        for node in NODES:
            self._start(cleanup, "slurmd", "-D", "-N", node)
        controller.wait_until(self._is_ready, timeout=60)
        cleanup.callback(self.clear, "main,short,aside,urgent")

    def say(self, *command):
        env = os.environ | self._env
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert not done.returncode, done.stderr
        return done.stdout.strip()

    def queue(self, partitions="main,short"):
        """The state of each job that has not ended, by its id."""
        lines = self.say("squeue", "--noheader", f"--partition={partitions}", "--format=%i %T")
        return dict(line.split() for line in lines.splitlines())

    def state(self, job):
        return self.say("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def submit(self, *options, script="sleep 600"):
        """Someone else's job."""
        return self.say("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", script)

    def clear(self, partitions="main,short"):
        """A job's processes are no children of the daemons, so they must end before those do."""
        deadline = time.monotonic() + 30
        while (jobs := self.queue(partitions)) and time.monotonic() < deadline:
            self.say("scancel", "--quiet", *jobs)
            time.sleep(0.2)

    def _configure(self, folder):
        host = socket.gethostname().partition(".")[0]
        nodes = (
            f"NodeName={node} NodeHostname={host} Port={free_port()} CPUs=2 Gres=gpu:2 "
            f"NodeAddr={'localhost' if node == 'n2' else '127.0.0.1'}"
            for node in NODES
        )
        facts = {"host": host, "port": free_port(), "user": getpass.getuser(), "folder": folder}
        self.config.write_text(CONFIG.format(nodes="\n".join(nodes), **facts))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        for name in ("gpu0", "gpu1", "munge.key"):
            (folder / name).touch(mode=0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        for name in ("state", *NODES):
            (folder / name).mkdir()

    def _start(self, cleanup, program, *arguments):
        daemon = Process([needs.program(program), *arguments], env=self._env)
        cleanup.callback(daemon.kill)
        return daemon

    def _is_ready(self):
        return self.say("sinfo", "--noheader", "--format=%T") == "idle"


@pytest.fixture(scope="session")
def cluster():
    needs.linux()
    needs.program("sbatch")
    if not _is_named_loopback():
        needs.missing(
            "needs this machine's name to be 127.0.0.1 in /etc/hosts: slurmd listens there"
        )
    with contextlib.ExitStack() as cleanup:
        # Not under pytest's folder, since a socket's path may not be long.
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="draftset-slurm-"))
        started = LoopbackCluster(Path(folder), cleanup)
        cleanup.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_CONF", str(started.config)
        )
        yield started


def _is_named_loopback():
    rows = (line.partition("#")[0].split() for line in Path("/etc/hosts").read_text().splitlines())
    return next((row[0] for row in rows if socket.gethostname() in row[1:]), "") == "127.0.0.1"
