"""Every way of stopping a run saves its work and stops its server."""

import fcntl
import os
import pty
import signal
import termios
import threading

import pytest

from tests.flows.watching import assert_looks_like_a_clean_stop, replies_so_far, stored_replies
from tests.rig.project import wait_for

pytestmark = pytest.mark.slow


def assert_stopped_with_nothing_lost(project, launched, state, seen):
    assert state["type"] == "CANCELLED"
    assert not launched.is_up
    assert list(project.store.journal.unsealed()) == []
    assert 0 < seen <= stored_replies(project) < 2000
    assert project.store.lease().holder() is None


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "the UI"])
def test_a_stop_saves_the_work_and_stops_our_server(cli_project, launched, api, webhook, how):
    cli_project.prompts("chat", 2000)
    seen = []

    def stop():
        seen.append(wait_for(lambda: replies_so_far(cli_project)))
        if how == "the UI":
            api.cancel(api.newest_run())
        else:
            os.kill(os.getpid(), getattr(signal, how))

    threading.Thread(target=stop, daemon=True).start()
    assert cli_project.run().status == 3
    assert_stopped_with_nothing_lost(cli_project, launched, api.ending(api.newest_run()), *seen)
    assert webhook.heard == []
    assert_looks_like_a_clean_stop(api, api.newest_run(), "Stopped on request.")


def test_so_does_closing_the_terminal(cli_project, launched, api):
    cli_project.prompts("chat", 2000)
    window, terminal = pty.openpty()

    def take_the_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = cli_project.spawn("run", cli_project.recipe, preexec_fn=take_the_terminal, **streams)
    os.close(terminal)
    while not (seen := replies_so_far(cli_project)):
        os.read(window, 1 << 16)
    os.close(window)
    assert process.wait(90) == 3
    assert_stopped_with_nothing_lost(cli_project, launched, api.ending(api.newest_run()), seen)
