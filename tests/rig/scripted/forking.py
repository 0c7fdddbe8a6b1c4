"""Scripted servers are forked from one process that has done their imports.

The imports cost over half a second, and the tests start hundreds of servers.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import cache

import psutil

from tests.rig import ROOT
from tests.rig.processes import Process

_asking = threading.Lock()


class Forked(Process):
    """`command` is the scripted server's flags."""

    def _start(self, env, cwd):
        with _asking:
            parent = _parent()
            print(json.dumps([str(self._log), self.command]), file=parent.stdin, flush=True)
            return _Child(int(parent.stdout.readline()))


class _Child:
    """As much of a Popen as a `Process` uses."""

    def __init__(self, pid):
        self.pid = pid

    def poll(self):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE:
                return None
        return 1

    def wait(self):
        while self.poll() is None:
            time.sleep(0.002)


@cache
def _parent():
    command = [sys.executable, "-c", f"from {__name__} import fork_on_demand; fork_on_demand()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    parent = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes)
    atexit.register(parent.communicate)
    return parent


def fork_on_demand():
    """It ends when its stdin does, and its servers follow."""
    from tests.rig.scripted.__main__ import main

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that none is left a zombie
    owner = str(os.getpid())
    for line in sys.stdin:
        log, flags = json.loads(line)
        if os.fork():
            continue
        try:
            os.setsid()
            print(os.getpid(), flush=True)  # only now is there a group to kill
            output = os.open(log, os.O_WRONLY | os.O_APPEND)
            os.dup2(output, 1)
            os.dup2(output, 2)
            main(["--owner", owner, *flags])
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
