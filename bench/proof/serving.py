"""Real vLLM: the server that draftset launches, and the servers that decode with the drafts."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.proof.settings import DRAFT_TOKENS, Settings
from draftset.launch.backends import VLLM
from tests.rig.sglang import Server

LONGEST_PROMPT = 1024
# On a CPU this keeps the model in the engine's own process, which otherwise spins while it waits.
ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


def _flags(settings: Settings) -> list[str]:
    flags = [
        *("--dtype", settings.dtype, "--max-num-seqs", 64),
        *("--max-model-len", LONGEST_PROMPT + settings.max_tokens),
        # Several servers share a device, so none may claim most of its memory.
        *("--kv-cache-memory-bytes", (8 if settings.gpu else 1) << 30),
        *("--gpu-memory-utilization", 0.1),
        *(() if settings.gpu else ("--enforce-eager",)),
    ]
    return list(map(str, flags))


def launch_section(python: Path, settings: Settings) -> dict:
    """A recipe's `server`."""
    args = shlex.join(_flags(settings))
    return {"backend": "vllm", "python": str(python), "args": args, "env": ONE_PROCESS}


@contextmanager
def served(python: Path, settings: Settings, drafts: dict[str, Path]) -> Iterator[dict[str, str]]:
    """Each draft's URL."""
    variables = [f"{name}={value}" for name, value in ONE_PROCESS.items()]
    serve = ["env", *variables, python, "-m", VLLM.module, "serve", settings.model]
    with ExitStack() as stack:
        servers = {}
        for name, draft in drafts.items():
            config = {"model": str(draft), "num_speculative_tokens": DRAFT_TOKENS}
            flags = ["--speculative-config", json.dumps({"method": "eagle3", **config})]
            flags += ["--per-request-spec-decode-metrics", "summary"]
            servers[name] = Server([*serve, *_flags(settings), *flags])
            stack.callback(servers[name].kill)
        yield {name: server.wait().url for name, server in servers.items()}
