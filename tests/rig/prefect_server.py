"""A real Prefect server, with its UI, on loopback.

The `prefect_server` fixture is shared by the session: pass its `.env` to a subprocess. A test that
takes the server away makes its own, and can `kill()` it and `start()` it on the same database:

    with PrefectServer(tmp_path / "prefect") as server: ...
"""

import sys
from pathlib import Path

import pytest

from tests.rig.processes import Process, answers, free_port


class PrefectServer:
    def __init__(self, home: Path, **settings: str):
        self._port = free_port()
        self.ui_url = f"http://127.0.0.1:{self._port}"
        self.api_url = f"{self.ui_url}/api"
        self.env = {"PREFECT_API_URL": self.api_url, "PREFECT_UI_URL": self.ui_url}
        self._server_env = {
            **self.env,
            "PREFECT_HOME": str(home),
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),  # by default inside site-packages
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "DO_NOT_TRACK": "1",
            **settings,
        }
        self._process = None
        home.mkdir(parents=True, exist_ok=True)

    def start(self):
        command = [sys.executable, "-m", "prefect", "server", "start"]
        command += ["--host", "127.0.0.1", "--port", self._port]
        self._process = Process(command, env=self._server_env)
        self._process.wait_until(lambda: answers(f"{self.api_url}/health"), timeout=300)
        return self

    def kill(self):
        if self._process:
            self._process.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with PrefectServer(tmp_path_factory.mktemp("prefect-server")) as server:
        yield server
