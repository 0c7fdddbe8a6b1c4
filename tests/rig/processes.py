"""A server process that a test owns: its own process group, a log, and a sure end."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from tests.rig import ROOT

# No proxy from the environment: these requests are for loopback.
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_handed_out: set[int] = set()


def free_port() -> int:
    """A port below the kernel's own range, so no client socket takes it while a server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def answers(url: str, timeout: float = 30) -> bool:
    try:
        with LOOPBACK.open(url, timeout=timeout):
            return True
    except OSError:
        return False


class Process:
    def __init__(self, command, *, env=None, cwd=ROOT):
        self.command = [str(part) for part in command]
        descriptor, name = tempfile.mkstemp(prefix="draftset-rig-", suffix=".log")
        self._log = Path(name)
        os.close(descriptor)
        self._popen = self._start(env or {}, cwd)
        self.pid = self._popen.pid
        self._killed = False

    def _start(self, env, cwd):
        with self._log.open("wb") as log:
            return subprocess.Popen(
                self.command,
                cwd=cwd,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, ready, timeout: float, every: float = 0.2) -> None:
        """Wait for `ready()`. If the process dies or time runs out, raise with the log's tail."""
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.alive or time.monotonic() > deadline:
                fate = f"was not ready in {timeout} s" if self.alive else "exited"
                message = f"{' '.join(self.command)} {fate}:\n{self.log()[-3000:]}"
                self.kill()
                raise RuntimeError(message)
            time.sleep(every)

    def kill(self) -> None:
        """SIGKILL the whole group: test servers hold nothing worth a clean shutdown."""
        if self._killed:
            return
        self._killed = True
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()
        self._log.unlink(missing_ok=True)
