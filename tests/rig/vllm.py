"""Real vLLM on the CPU, serving the tiny model, for tests that are marked `vllm`.

It is a third party's build, so those tests run only with --vllm. A start costs most of a minute
and 2 GB, so there are two servers for the whole session: `vllm.healthy` and `vllm.bare`.
"""

from typing import NamedTuple

import pytest

from draftset.launch.backends import VLLM
from tests.rig import TINY_KIMI, environments, needs
from tests.rig.sglang import Server

CPU_ARGS = [
    *("--dtype", "float32"),
    *("--kv-cache-memory-bytes", str(256 << 20)),
    *("--max-num-seqs", "16"),
    "--enforce-eager",
]


class Servers(NamedTuple):
    healthy: Server
    bare: Server  # no reasoning parser, and a tool parser that is not switched on


def _start(*flags):
    python = needs.environment(environments.VLLM)
    command = [python, "-m", VLLM.module, "serve", TINY_KIMI, *CPU_ARGS]
    return Server([*command, "--tool-call-parser", "kimi_k2", *flags])


@pytest.fixture(scope="session")
def vllm():
    servers = Servers(
        _start("--reasoning-parser", "kimi_k2", "--enable-auto-tool-choice"), _start()
    )
    try:
        yield Servers(*(server.wait() for server in servers))
    finally:
        for server in servers:
            server.kill()
