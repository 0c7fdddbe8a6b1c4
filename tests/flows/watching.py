"""What an operator sees: Prefect's API, a webhook, and a server that a run launches."""

import contextlib
import json
import logging
import os
import re
import signal
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from draftset.pipeline.state import read_state
from tests.launch.conftest import lives
from tests.rig import ROOT
from tests.rig.project import wait_for

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


class Api:
    def __init__(self, url):
        self.url = url

    def get(self, path):
        return self._ask("GET", path, None)

    def post(self, path, body=None):
        return self._ask("POST", path, body or {})

    def deployment(self, name):
        found = self.post("deployments/filter", {"deployments": {"name": {"any_": [name]}}})
        return found[0] if found else None

    def start(self, name, **parameters):
        path = f"deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, {"parameters": parameters})["id"]

    def newest_run(self, deployment=None):
        """Of those that have started."""
        query = {"sort": "START_TIME_DESC", "flow_runs": {"start_time": {"is_null_": False}}}
        if deployment:
            query["deployments"] = {"name": {"any_": [deployment]}}
        return next((run["id"] for run in self.post("flow_runs/filter", query)), None)

    def ending(self, run):
        def final():
            state = self.get(f"flow_runs/{run}")["state"]
            return state["type"] in FINAL and state

        return wait_for(final, 240)

    def cancel(self, run):
        """What the UI's Cancel button sends."""
        self.post(f"flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def suspend(self, run):
        """What the UI's Suspend button sends."""
        state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
        self.post(f"flow_runs/{run}/set_state", {"state": state, "force": True})

    def artifacts(self, run):
        found = self.post("artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run]}}})
        assert len({each["key"] for each in found}) == len(found), "two cards have one title"
        return {each["key"]: each for each in found}

    def tasks(self, run):
        """Each task's state, by its name."""
        found = self.post("task_runs/filter", {"task_runs": {"flow_run_id": {"any_": [run]}}})
        return {each["name"]: each["state_name"] for each in found}

    def logs(self, run):
        """Whole, once the run's last line has come."""

        def whole():
            lines = self.post("logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}})
            ends = (each for each in lines if not each["task_run_id"])
            return any(each["message"].startswith("Finished in state") for each in ends) and lines

        return wait_for(whole)

    def parents(self, run):
        nodes = dict(self.get(f"flow_runs/{run}/graph-v2")["nodes"])
        return {
            node["label"]: {nodes[parent["id"]]["label"] for parent in node["parents"]}
            for node in nodes.values()
        }

    def _ask(self, method, path, body):
        def answer():  # SQLite says 503 while it is locked
            reply = httpx.request(
                method, f"{self.url}/{path}", json=body, timeout=60, trust_env=False
            )
            return reply.status_code != 503 and reply

        return wait_for(answer).raise_for_status().json()


class Webhook:
    """A listener for a notification block to call."""

    FIELDS = {"subject": "{{subject}}", "body": "{{body}}"}

    def __init__(self, status=200):
        self.heard = heard = []
        self.token = f"token-{uuid.uuid4().hex}"

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def save_block(self):
        """Returns its name, for a recipe's `notify`."""
        from prefect.blocks.notifications import CustomWebhookNotificationBlock

        name = f"hook-{self._server.server_port}"
        CustomWebhookNotificationBlock(
            name=name,
            url=f"{self.url}/{{{{token}}}}",
            json_data=self.FIELDS,
            secrets={"token": self.token},
        ).save(name, overwrite=True)
        return f"custom-webhook/{name}"

    @property
    def subjects(self):
        return [message["subject"] for message in self.heard]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Launched:
    """Makes a project launch the scripted server as if it were SGLang."""

    def __init__(self, project, ms_per_token=10):
        self._pid_file = project.folder / "server.pid"
        path = os.pathsep.join([str(Path(__file__).parent / "stand_ins"), str(ROOT)])
        env = {"PYTHONPATH": path, "PID_FILE": str(self._pid_file)}
        args = f"--ms-per-token {ms_per_token}"
        project.set(server={"python": sys.executable, "env": env, "args": args})

    @property
    def is_up(self):
        return self._pid_file.exists() and lives(int(self._pid_file.read_text()))

    def close(self):
        if self.is_up:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(self._pid_file.read_text()), signal.SIGKILL)


def assert_looks_like_a_clean_stop(api, run, cause):
    wait_for(lambda: api.tasks(run).get("generate chat") == "Stopped")
    assert not {"Failed", "Crashed"} & set(api.tasks(run).values())
    assert [each["message"] for each in api.logs(run) if each["level"] >= logging.ERROR] == []
    artifacts = api.artifacts(run)
    assert artifacts["summary"]["description"].startswith(cause)
    assert "To go on:" in artifacts["summary"]["data"]
    assert not re.search("tokens/s| left", artifacts["progress"]["description"])


def replies_so_far(project):
    """Of the live run."""
    store = project.store
    holder, state = store.lease().holder(), read_state(store)
    is_live = holder and state and state.token == holder.token
    return sum(each.replies for each in state.progress.values()) if is_live else 0


def stored_replies(project):
    return sum(1 for _ in project.store.newest_first())
