"""A real OpenSSH server on loopback that plays the GPU box, with a jump host in front.

    from tests.rig.sshd import gpu_box, sshd  # noqa: F401

    gpu_box.host, gpu_box.behind_jump    # names for `server.ssh`
    gpu_box.home                         # the box's ~; programs in its bin/ come first on PATH
    gpu_box.link.cut(); gpu_box.link.restore()

It lets in the user who runs the tests. Keys, configs and the box's home are temporary, and the
`ssh` on PATH is the system's, held to that config, so the real ~/.ssh is never read.
"""

import contextlib
import getpass
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.rig import needs
from tests.rig.processes import Process, free_port
from tests.rig.relay import Relay

SERVER_CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey "{folder}/host_key"
AuthorizedKeysFile "{folder}/key.pub"
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
PermitOpen 127.0.0.1:*
SetEnv "HOME={home}" "PATH={home}/bin:{path}"
"""
CLIENT_CONFIG = """
Host gpu-box.example
    Port {link_port}
Host jump.example
    Port {jump_port}
Host behind-jump.example
    Port {link_port}
    ProxyJump jump.example
Host *
    HostName 127.0.0.1
    User {user}
    IdentityFile "{folder}/key"
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias rig
    UserKnownHostsFile "{folder}/known_hosts"
    GlobalKnownHostsFile /dev/null
    StrictHostKeyChecking yes
    KexAlgorithms curve25519-sha256
"""


class GpuBox:
    host = "gpu-box.example"
    behind_jump = "behind-jump.example"

    def __init__(self, folder, cleanup):
        self._folder = folder
        self.home = folder / "home"
        self.client_bin = folder / "bin"
        self.config = folder / "ssh_config"
        (self.home / "bin").mkdir(parents=True)
        self._make_keys()
        self.server, port = self._serve("box", cleanup)
        self.jump, jump_port = self._serve("jump", cleanup)
        self.link = Relay(port)
        cleanup.callback(self.link.cut)
        self._configure_client(jump_port)

    def _make_keys(self):
        for name in ("key", "host_key"):
            keygen = [needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", ""]
            subprocess.run([*keygen, "-f", self._folder / name], check=True)
        host_key = (self._folder / "host_key.pub").read_text()
        (self._folder / "known_hosts").write_text(f"rig {host_key}")

    def _serve(self, name, cleanup):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # root's sshd drops privileges there
        port, config = free_port(), self._folder / f"{name}_config"
        config.write_text(
            SERVER_CONFIG.format(port=port, folder=self._folder, home=self.home, path=os.defpath)
        )
        server = Process([needs.program("sshd"), "-D", "-e", "-f", config])
        cleanup.callback(server.kill)
        server.wait_until(lambda: "Server listening" in server.log(), timeout=30, every=0.02)
        return server, port

    def _configure_client(self, jump_port):
        ports = {"link_port": self.link.port, "jump_port": jump_port}
        self.config.write_text(
            CLIENT_CONFIG.format(folder=self._folder, user=getpass.getuser(), **ports)
        )
        self.client_bin.mkdir()
        ssh = shlex.join([needs.program("ssh"), "-F", str(self.config)])
        (self.client_bin / "ssh").write_text(f'#!/bin/sh\nexec {ssh} "$@"\n')
        (self.client_bin / "ssh").chmod(0o755)


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    needs.linux()
    with contextlib.ExitStack() as cleanup:
        yield GpuBox(tmp_path_factory.mktemp("sshd"), cleanup)


@pytest.fixture
def gpu_box(sshd, monkeypatch):
    """Ask for it before any fixture whose teardown uses ssh."""
    monkeypatch.setenv("PATH", str(sshd.client_bin), prepend=os.pathsep)
    yield sshd
    sshd.link.restore()
