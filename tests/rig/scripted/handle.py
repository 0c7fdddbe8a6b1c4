"""Starts a scripted server in a process of its own, and steers it."""

import json
import urllib.error

from tests.rig.processes import LOOPBACK, answers, free_port
from tests.rig.scripted.forking import Forked
from tests.rig.scripted.settings import Settings


class Scripted:
    def __init__(self, **settings):
        Settings(**settings)  # so that a mistake is raised here, not in the server's log
        self.port, control_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._control_url = f"http://127.0.0.1:{control_port}/control"
        self._flags = ["--port", self.port, "--control-port", control_port]
        for name, value in settings.items():
            self._flags.append(f"--{name.replace('_', '-')}={json.dumps(value)}")
        self.start()

    def start(self):
        """Also brings a stopped or killed server back, at the same URL, with its first settings."""
        self.process = Forked(self._flags)
        self.process.wait_until(lambda: answers(f"{self._control_url}/stats"), 60, every=0.01)

    def set(self, **settings):
        self._control("set", **settings)

    def rule(self, match=None, **fields):
        self._control("rule", match=match, **fields)

    def clear_rules(self):
        self._control("clear_rules")

    def requests(self, probes=True):
        """The generation requests so far. probes=False leaves out the probe question."""
        return [record for record in self._control("requests") if probes or not record["probe"]]

    def stats(self):
        return self._control("stats")

    def forget(self):
        self._control("forget")

    def outage(self, seconds=None, **settings_on_return):
        """Close the port and reset its connections, for `seconds` or until `restore`."""
        self._control("outage", seconds=seconds)
        self.set(**settings_on_return)

    def restore(self, **settings):
        self.set(**settings)
        self._control("restore")

    def stop(self):
        self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()

    def _control(self, command, /, **arguments):
        url, body = f"{self._control_url}/{command}", json.dumps(arguments).encode()
        try:
            with LOOPBACK.open(url, body, timeout=120) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            raise ValueError(f"scripted server, {command}: {error.read().decode()}") from None
