import errno
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from draftset.errors import DraftsetError, InputError, StoppedEarly
from draftset.launch import machine, on_box, process, teardown
from draftset.launch.ownership import record_name
from tests.launch.conftest import (
    KEY,
    another_run,
    ask,
    command_lines,
    eventually,
    lives,
    make_environment,
    served,
)
from tests.rig.processes import free_port

slow = pytest.mark.slow


def crashed_run(recipe):
    run, url = another_run(recipe)
    with run:
        server = served(url)
        run.kill()
    return url, server


@slow
def test_a_server_starts_on_a_free_loopback_port_and_down_ends_its_whole_group(launcher):
    local = launcher(env={"CUDA_VISIBLE_DEVICES": 3})
    server = served(local.up())
    assert (server["host"], server["reasoning_parser"]) == ("127.0.0.1", "kimi_k2")
    assert server["env"]["CUDA_VISIBLE_DEVICES"] == "3"
    assert local.death() is None
    assert local.down()
    assert not lives(server["pid"]) and not lives(server["child"])
    assert not local.down()


@slow
def test_down_with_nothing_started_leaves_no_trace(launcher, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert not launcher().down()
    assert not launcher(python="/nowhere/python").down()
    assert launcher().standing_url() is None
    assert not (tmp_path / "state").exists() and not caplog.text


@slow
def test_a_server_that_dies_while_loading_gives_its_log_and_leaves_no_orphan(launcher, recipe):
    local = launcher(env={"STAND_IN": "crash"})
    local.up()
    tail = eventually(local.death)
    assert "CUDA out of memory" in tail and "exited with status 1" in tail
    assert "has died" in local.status()
    name = record_name(recipe())
    assert not on_box._members(on_box.inspect(name), name)


@slow
def test_up_restarts_a_dead_server_and_restart_a_living_one_on_the_same_url(launcher):
    local = launcher()
    url = local.up()
    first = served(url)
    assert local.up() == url and served(url)["pid"] == first["pid"]
    os.kill(first["pid"], signal.SIGKILL)
    assert "status 137" in eventually(local.death)
    assert local.up() == url
    second = served(url)
    assert local.restart() == url
    assert len({first["pid"], second["pid"], served(url)["pid"]}) == 3
    assert not lives(first["child"]) and not lives(second["pid"])


@slow
def test_a_crashed_runs_server_is_adopted(launcher, recipe):
    url, left = crashed_run(recipe())
    assert launcher().up() == url
    assert served(url)["pid"] == left["pid"]


@slow
@pytest.mark.parametrize(
    "change", [{"args": "--tp-size 2"}, {"model": {"version": "2"}}, {"api_key": "new"}]
)
def test_a_crashed_runs_server_is_replaced_if_a_setting_changed(launcher, recipe, change):
    _, left = crashed_run(recipe())
    assert served(launcher(**change).up())["pid"] != left["pid"]
    assert not lives(left["pid"])


@slow
def test_a_hook_in_another_process_stops_a_dead_runs_server_but_not_a_live_runs(launcher, recipe):
    run, url = another_run(recipe())
    with run:
        server = served(url)
        assert not launcher().down()
        with pytest.raises(DraftsetError, match=f"Another run .pid {run.pid}"):
            launcher(args="--tp-size 2").up()
        assert ask(url)
        run.kill()
    assert launcher().down()
    assert not lives(server["pid"])


@slow
def test_another_machines_server_is_stopped_only_after_adopting_it(launcher, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(process, "this_run", lambda: "1 earlier on other.example")
        url = launcher().up()
    refused_the_lease, holds_the_lease = launcher(), launcher()
    assert not refused_the_lease.down() and served(url)
    assert holds_the_lease.up() == url and holds_the_lease.down()


@slow
def test_recipes_with_another_output_port_or_model_leave_the_server_alone(launcher):
    url = launcher().up()
    served(url)
    for other in ({"output": "other"}, {"port": free_port()}, {"model": {"id": "acme/big"}}):
        assert not launcher(**other).down(asked=True)
    assert ask(url)


@slow
def test_a_kept_server_is_reused_and_left_running_until_asked(launcher):
    url = launcher().up(keep=True)
    server = served(url)
    run = launcher()
    assert run.up() == run.standing_url() == url
    assert not run.down()
    with pytest.raises(InputError, match="draftset server up"):
        launcher(args="--tp-size 2").up()
    assert served(url)["pid"] == server["pid"] and "kept" in run.status()
    assert run.down(asked=True)
    assert not lives(server["pid"])


@slow
def test_a_kept_server_that_a_run_had_to_restart_is_still_kept(launcher):
    launcher().up(keep=True)
    run = launcher()
    os.kill(served(run.up())["pid"], signal.SIGKILL)
    eventually(run.death)
    url = run.up()
    assert not run.down()
    assert served(url)


@slow
def test_a_server_that_ignores_sigterm_is_killed(launcher, monkeypatch):
    monkeypatch.setattr(process, "GRACE", 0.3)
    local = launcher(env={"STAND_IN": "deaf"})
    server = served(local.up())
    assert local.down()
    assert not lives(server["pid"]) and not lives(server["child"])


@slow
def test_a_pid_that_now_belongs_to_another_process_is_never_signalled(launcher, recipe):
    name = record_name(recipe())
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        with on_box._locked(name):
            record = {"pid": stranger.pid, "identity": "1@before-a-reboot"}
            on_box._file(name, record | {"kept": False, "owner": ""})
        assert not launcher().down(asked=True)
        assert stranger.poll() is None
        stranger.kill()


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="orphans are recognised through /proc")
def test_the_orphans_of_a_killed_leader_are_stopped(launcher):
    local = launcher()
    server = served(local.up())
    os.kill(os.getpgid(server["pid"]), signal.SIGKILL)
    eventually(local.death)
    local.down()
    assert not lives(server["pid"]) and not lives(server["child"])


def test_without_proc_a_process_is_known_by_what_ps_says(monkeypatch):
    monkeypatch.setattr(machine, "LINUX", False)
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as sleeper:
        assert machine.identity(sleeper.pid) == machine.identity(sleeper.pid) != ""
        assert machine.group_members(sleeper.pid, True, Path()) == [sleeper.pid]
        sleeper.kill()
    assert machine.identity(sleeper.pid) == ""


@slow
def test_down_during_the_preflight_prevents_the_start(launcher):
    local = launcher(env={"STAND_IN": "slow-import"})
    with ThreadPoolExecutor() as threads:
        launching = threads.submit(local.up)
        time.sleep(0.3)
        local.down()
        with pytest.raises(StoppedEarly):
            launching.result()
    assert local.standing_url() is None


@slow
def test_the_key_reaches_the_server_but_no_command_line_or_file(launcher):
    local = launcher(api_key=KEY)
    server = served(local.up())
    assert server["api_key"] == KEY and "SGLANG_API_KEY" not in server["env"]
    files = list(Path(os.environ["XDG_STATE_HOME"]).glob("draftset/servers/*/*"))
    texts = [local.describe(), local.status(), local.logs(50), *command_lines()]
    assert "api_key=<key>" in local.logs(50)
    assert not [text for text in texts + [p.read_text() for p in files] if "s3cret" in text]


@slow
def test_odd_characters_stay_text_and_a_tilde_is_home(launcher, tmp_path, monkeypatch):
    odd = "-a b'c\"$(touch x)`y` %h;"
    monkeypatch.setenv("HOME", str(tmp_path))
    make_environment(tmp_path / odd)
    local = launcher(
        python=f"~/{odd}/bin/python",
        model={"id": f"{odd}:v2"},
        args="--chat-template=~/t.jinja --tp-size 'a~/$b'",
        env={"ODD": odd},
    )
    server = served(local.up())
    assert (server["model_path"], server["served_model_name"]) == (f"{odd}:v2", f"{odd}-v2")
    assert (server["chat_template"], server["tp_size"]) == (f"{tmp_path}/t.jinja", "a~/$b")
    assert server["env"]["ODD"] == odd
    assert server["env"]["PATH"].startswith(f"{tmp_path / odd}/bin:")
    assert local.down()


@slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"python": "/nowhere/python"}, "cannot run /nowhere/python"),
        ({"model_path": "/nowhere/weights"}, "no /nowhere/weights.*\n.*server.model_path"),
        ({"args": "--tp-sise 8"}, "unrecognized arguments: --tp-sise 8\n  Change server.args"),
        ({"args": "--reasoning-parser kimi_k9"}, "kimi_k9.*choose from.*\n.*Upgrade SGLang"),
        ({"env": {"STAND_IN": "broken-import"}}, "(?s)cannot start.*libcudart"),
    ],
)
def test_a_launch_that_cannot_work_is_refused_with_the_fix(launcher, settings, message):
    with pytest.raises(InputError, match=message):
        launcher(**settings).up()
    assert launcher().standing_url() is None


@slow
def test_an_interpreter_without_sglang_is_named(launcher, tmp_path):
    python = make_environment(tmp_path / "bare", with_servers=False)
    with pytest.raises(InputError, match=f"SGLang is not installed in {python}"):
        launcher(python=python).up()


@slow
def test_a_look_for_which_no_process_can_be_started_is_no_death_and_no_crash(launcher, monkeypatch):
    def out_of_memory(*arguments, **options):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    local = launcher()
    local.up()
    with monkeypatch.context() as for_a_moment:
        for_a_moment.setattr(subprocess, "Popen", out_of_memory)
        assert local.death() is None
    assert local.down()


def test_a_program_that_is_not_python_is_named(launcher):
    with pytest.raises(DraftsetError, match="Is it a Python interpreter"):
        launcher(python="true").up()


@slow
def test_a_taken_port_is_refused(launcher):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(DraftsetError, match=f"port {port} on this machine.*\n.*server.urls"):
            launcher(port=port).up()


@slow
def test_a_typo_in_new_flags_does_not_cost_the_running_server(launcher):
    url = launcher().up(keep=True)
    with pytest.raises(InputError):
        launcher(args="--tp-sise 8").up(keep=True)
    assert served(url)


@slow
def test_down_gives_up_in_time_on_a_box_that_hangs(launcher, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(teardown, "BUDGET", 0.3)
    hangs = tmp_path / "python"
    hangs.write_text("#!/bin/sh\nexec sleep 3600\n")
    hangs.chmod(0o755)
    assert not launcher(python=str(hangs)).down()
    assert "No answer from this machine" in caplog.text
    hangs.unlink()
