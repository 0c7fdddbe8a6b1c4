"""Real SGLang on the CPU, serving the tiny model.

    server = sglang("1.0.1")                                  # both parsers on
    server = sglang("0.5.9", reasoning_parser=None, tool_call_parser=None)
    old, new = sglang.together(Launch("0.5.9"), Launch("1.0.1"))
    behind_router = sglang.router(server.url)

A start costs a quarter of a minute and 1 GB, so servers last for the session and tests share them.
Leave them running, and prefer a flag set that another test already uses.
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pytest

from tests.rig import TINY_KIMI, needs
from tests.rig.processes import Process, answers, free_port

VERSIONS = ("0.5.9", "1.0.1")
CPU_ARGS = [
    *("--device", "cpu"),
    *("--attention-backend", "torch_native"),
    *("--dtype", "float32"),
    *("--grammar-backend", "none"),
    *("--max-total-tokens", "16384"),
    "--disable-overlap-schedule",
    "--sleep-on-idle",
]
LOG_ARGS = [
    *("--log-requests", "--log-requests-level", "3", "--log-requests-format", "json"),
    "--log-requests-target",
]
START_TIMEOUT = 900


@dataclass(frozen=True)
class Launch:
    version: str
    reasoning_parser: str | None = "kimi_k2"
    tool_call_parser: str | None = "kimi_k2"
    args: tuple[str, ...] = ()

    def command(self):
        python = needs.environment(f"sglang-{self.version}")
        command = [python, "-m", "sglang.launch_server", "--model-path", TINY_KIMI, *CPU_ARGS]
        if self.reasoning_parser:
            command += ["--reasoning-parser", self.reasoning_parser]
        if self.tool_call_parser:
            command += ["--tool-call-parser", self.tool_call_parser]
        return [*command, "--nccl-port", free_port(), *self.args]


class Server(Process):
    def __init__(self, command, ready_path="/health", logs=None):
        port, self.logs = free_port(), logs
        super().__init__([*command, "--host", "127.0.0.1", "--port", port])
        self.url = f"http://127.0.0.1:{port}"
        self._ready_url = self.url + ready_path
        self._ready = False

    def wait(self):
        if not self._ready:
            self.wait_until(lambda: answers(self._ready_url), START_TIMEOUT, every=0.5)
            self._ready = True
        return self


class Servers:
    def __init__(self):
        self._running = {}
        self._folder = TemporaryDirectory()  # for their request logs

    def __call__(self, version, reasoning_parser="kimi_k2", tool_call_parser="kimi_k2", args=()):
        return self.together(Launch(version, reasoning_parser, tool_call_parser, tuple(args)))[0]

    def together(self, *launches):
        """Start those that are not up yet side by side, and return all once they are healthy."""
        for launch in launches:
            if not self._is_up(launch):
                logs = Path(mkdtemp(dir=self._folder.name))
                self._running[launch] = Server([*launch.command(), *LOG_ARGS, logs], logs=logs)
        return [self._running[launch].wait() for launch in launches]

    def router(self, *worker_urls, args=()):
        """The real sglang-router in front of the given workers."""
        if not self._is_up(key := (*worker_urls, *args)):
            command = [
                *(needs.environment("sglang-1.0.1"), "-m", "sglang_router.launch_router"),
                *("--worker-urls", *worker_urls),
                *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()),
                *args,
            ]
            self._running[key] = Server(command, ready_path="/readiness")
        return self._running[key].wait()

    def _is_up(self, key):
        if key in self._running and not self._running[key].alive:
            self._running.pop(key).kill()
        return key in self._running

    def stop(self):
        while self._running:
            self._running.popitem()[1].kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self._folder.cleanup()


@pytest.fixture(scope="session")
def sglang():
    with Servers() as servers:
        yield servers
