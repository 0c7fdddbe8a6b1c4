"""How this machine reaches a port on the box: directly, or through an SSH tunnel."""

import contextlib
import ipaddress
import subprocess
import tempfile
import threading
import weakref

from draftset.errors import TransientError
from draftset.launch.box import Box, kill_group
from draftset.launch.machine import free_port, port_fault
from draftset.recipe.server import ServerSettings

LOOPBACK = "127.0.0.1"
OPEN_TIMEOUT = 45

# A tunnel keeps its port while it is down, and does not listen until it has logged in.
_routes: "weakref.WeakSet[Route]" = weakref.WeakSet()
_picking = threading.Lock()


class Route:
    def __init__(self, box: Box, server: ServerSettings) -> None:
        self._box = box
        self._tunnelled = bool(box.ssh) and server.tunnel
        self._bind = ipaddress.ip_address(server.bind)
        self._local_port = 0
        self._remote_port = 0
        self._ssh: subprocess.Popen[bytes] | None = None
        self._opening = threading.Lock()

    def open(self, port: int) -> str:
        """The server's URL, which stays the same when a tunnel is opened again."""
        if not self._tunnelled:
            return f"http://{bracketed(self._direct_host())}:{port}"
        with self._opening:
            if not self._is_open() or port != self._remote_port:
                self._dig(port)
        return f"http://{LOOPBACK}:{self._local_port}"

    def mend(self) -> None:
        """Reopen a tunnel that dropped, if the box can be reached. A closed one stays closed."""
        with self._opening, contextlib.suppress(TransientError):
            if (port := self._remote_port) and not self._is_open():
                self._dig(port)

    def close(self) -> None:
        self._remote_port = 0
        self._hang_up()

    def _is_open(self) -> bool:
        ssh = self._ssh
        return ssh is not None and ssh.poll() is None

    def _address_inside(self) -> str:
        if self._bind.is_unspecified:
            return LOOPBACK if self._bind.version == 4 else "::1"
        return str(self._bind)

    def _direct_host(self) -> str:
        if self._box.ssh and (self._bind.is_unspecified or self._bind.is_loopback):
            return self._box.hostname()
        return self._address_inside()

    def _dig(self, port: int) -> None:
        self._hang_up()
        self._remote_port = port
        if not self._local_port:
            with _picking:
                self._local_port = free_port(LOOPBACK, {each._local_port for each in _routes})
                _routes.add(self)
        if fault := port_fault(LOOPBACK, self._local_port):
            raise TransientError(f"The tunnel's port here, {self._local_port}, is taken: {fault}")
        command = self._box.shell(
            f"-L{LOOPBACK}:{self._local_port}:{bracketed(self._address_inside())}:{port}",
            "-oControlPath=none",  # a shared connection would keep the forward after we end
            "-oClearAllForwardings=no",
            "-oExitOnForwardFailure=no",  # the user's own LocalForward may be in use
        )
        with tempfile.TemporaryFile() as errors:
            # The far shell waits on our pipe, so the tunnel ends even on kill -9.
            self._ssh, has_answered = self._box.log_in(command, OPEN_TIMEOUT, errors)
            if not self._remote_port:  # it was closed meanwhile
                self._hang_up()
            elif not has_answered:
                self._hang_up()
                errors.seek(0)
                raise self._box.unreachable(errors.read().decode(errors="replace"))

    def _hang_up(self) -> None:
        ssh, self._ssh = self._ssh, None
        if ssh is not None:
            with contextlib.suppress(OSError), ssh:
                kill_group(ssh)


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
