"""The machine that the server runs on: this one, or one that the system's `ssh` reaches."""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.launch.backends import SGLANG
from draftset.launch.on_box import ANSWER
from draftset.launch.tail import readable

SSH_FAILED = 255
CANNOT_RUN = (126, 127)
SSH_OPTIONS = {
    "BatchMode": "yes",  # nobody is there to type a password
    "ConnectTimeout": "10",
    "ServerAliveInterval": "15",
    "ServerAliveCountMax": "4",
    "ControlMaster": "no",  # use a shared connection that is open, but leave none behind
    "RemoteCommand": "none",
    "LogLevel": "ERROR",
}

# sshd drops connections while ten others are logging in (MaxStartups). Several hosts may be behind
# one jump host, so there is a limit for all of them too. A silent host soon stops counting in it.
_LOGINS_PER_HOST = 4
_SILENT_SECONDS = 2
_logins_on: dict[str, threading.Semaphore] = {}
_all_logins = threading.Semaphore(8)


@dataclass(frozen=True)
class Box:
    ssh: str
    secret: str = field(default="", repr=False)
    backend: str = SGLANG.name

    def __str__(self) -> str:
        return self.ssh or "this machine"

    def shell(self, *ssh_arguments: str) -> list[str]:
        """A shell that reads its script from stdin, out of sight of `ps` and the login shell."""
        if not self.ssh:
            return ["/bin/sh", "-s"]
        options = [f"-o{name}={value}" for name, value in SSH_OPTIONS.items()]
        return ["ssh", "-T", *options, *ssh_arguments, "--", self.ssh, "sh", "-s"]

    def run(self, script: str, timeout: float) -> subprocess.CompletedProcess[str]:
        """Raises TransientError if the box cannot be reached. The status is the script's own."""
        # In braces, so that the shell has all of the script before it runs any.
        script = f"{{ echo {ANSWER}; {script}\n}} </dev/null\n"
        deadline = time.monotonic() + timeout
        command = self.shell("-oClearAllForwardings=yes")
        process = self.log_in(command, timeout)[0] if self.ssh else self.spawn(command)
        done = self._exchange(process, script, timeout, deadline)
        if self.ssh and done.returncode == SSH_FAILED:
            raise self.unreachable(done.stderr)
        done.stdout = done.stdout.partition(f"{ANSWER}\n")[2]  # a login script may have talked
        return done

    def ask(self, python: str, action: str, timeout: float, /, **arguments: Any) -> Any:
        """Call a function of on_box.py there."""
        return self.ask_each(python, action, timeout, [arguments])[0]

    def ask_each(
        self, python: str, action: str, timeout: float, calls: list[dict[str, Any]]
    ) -> list[Any]:
        """Call it with each set of arguments, side by side and over one connection."""
        program = f"{_on_box_program()}\nanswer({action}, {json.dumps(calls)!r})\n"
        # printf is built into the shell, so its argument is on no command line.
        script = f"printf %s {shlex.quote(program)} | {shell_path(python)} -I -S -"
        done = self.run(script, timeout)
        if done.returncode in CANNOT_RUN:
            raise InputError(
                f"server.python: cannot run {python} on {self}.\n"
                f"  Name the interpreter of an environment that has {self.backend}, such as "
                "~/ml-env/bin/python."
            )
        if done.returncode or ANSWER not in done.stdout:
            raise DraftsetError(
                f"Could not {action} the server on {self} with {python}:\n"
                + self.quote(done.stderr or "It gave no answer. Is it a Python interpreter?", 3)
            )
        return list(json.loads(done.stdout.rpartition(ANSWER)[2]))

    def hostname(self) -> str:
        """The name that ~/.ssh/config resolves the host to."""
        done = self._exchange(self.spawn(self.shell("-G")), "", 30, time.monotonic() + 30)
        for line in done.stdout.splitlines():
            if line.startswith("hostname "):
                return line.removeprefix("hostname ")
        raise self.unreachable(done.stderr)

    def quote(self, output: str, lines: int) -> str:
        """The end of something that the box said, indented to stand in a message."""
        return "\n".join(f"  {line}" for line in readable(output, lines, self.secret).splitlines())

    def unreachable(self, said: str) -> TransientError:
        return TransientError(
            f"Could not reach {self.ssh} over ssh:\n{self.quote(said or 'No answer.', 5)}\n"
            f"  This must work with no prompt: ssh -o BatchMode=yes {shlex.quote(self.ssh)} true"
        )

    def spawn(self, command: list[str], stderr: Any = subprocess.PIPE) -> subprocess.Popen[bytes]:
        """In a session of its own, so that Ctrl-C cannot cut a teardown or the tunnel."""
        try:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise InputError(f"Launching on {self} needs {command[0]}: install it.") from error
        except OSError as error:  # such as no memory or no open file to spare, for the moment
            raise TransientError(f"Could not run {command[0]} here: {error.strerror}.") from error

    def log_in(
        self, command: list[str], timeout: float, stderr: Any = subprocess.PIPE
    ) -> tuple[subprocess.Popen[bytes], bool]:
        """Run a `shell` command, and say whether the far shell answered in time."""
        deadline = time.monotonic() + timeout
        here = _logins_on.setdefault(self.ssh, threading.Semaphore(_LOGINS_PER_HOST))
        with _turn(here, deadline, self._silent(timeout)):
            with _turn(_all_logins, deadline, self._silent(timeout)):
                ssh = self.spawn(command, stderr)
                assert ssh.stdin
                with contextlib.suppress(OSError):  # it has ended already
                    os.write(ssh.stdin.fileno(), f"echo {ANSWER}\n".encode())
                _has_output(ssh, min(deadline, time.monotonic() + _SILENT_SECONDS))
            return ssh, _greets(ssh, deadline)

    def _silent(self, timeout: float) -> TransientError:
        return TransientError(f"No answer from {self} in {timeout:.0f} s.")

    def _exchange(
        self, process: subprocess.Popen[bytes], script: str, timeout: float, deadline: float
    ) -> subprocess.CompletedProcess[str]:
        with process:
            try:
                output = process.communicate(script.encode(), deadline - time.monotonic())
            except subprocess.TimeoutExpired as error:
                kill_group(process)
                raise self._silent(timeout) from error
        stdout, stderr = (part.decode(errors="replace") for part in output)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@cache
def _on_box_program() -> str:
    """on_box.py, after the one module of ours that it imports."""
    source = resources.files("draftset.launch")
    machine, on_box = (source.joinpath(name).read_text() for name in ("machine.py", "on_box.py"))
    return (
        "import sys, types\n"
        "sys.modules['draftset.launch.machine'] = module = types.ModuleType('machine')\n"
        f"exec({machine!r}, vars(module))\n"
        f"exec({on_box!r})"
    )


@contextlib.contextmanager
def _turn(turns: threading.Semaphore, deadline: float, too_late: Exception) -> Iterator[None]:
    if not turns.acquire(timeout=max(0, deadline - time.monotonic())):
        raise too_late
    try:
        yield
    finally:
        turns.release()


def _greets(ssh: subprocess.Popen[bytes], deadline: float) -> bool:
    assert ssh.stdout
    heard = b""
    while ANSWER.encode() not in heard and _has_output(ssh, deadline):
        if not (chunk := os.read(ssh.stdout.fileno(), 4096)):
            break
        heard += chunk
    return ANSWER.encode() in heard


def _has_output(ssh: subprocess.Popen[bytes], deadline: float) -> bool:
    """Not with select(), which fails in a run that has over 1,024 files open."""
    assert ssh.stdout
    watch = select.poll()
    watch.register(ssh.stdout, select.POLLIN)
    return bool(watch.poll(1000 * max(0, deadline - time.monotonic())))


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """With its children: ssh runs a second ssh for each jump host."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def shell_path(path: str) -> str:
    """Quoted, but for a leading ~/, which is the box's to expand."""
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)
