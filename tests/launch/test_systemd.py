"""Against a stand-in for systemctl: systemd does not run where these tests do."""

import socket

import psutil
import pytest

from draftset.errors import DraftsetError, InputError
from draftset.launch import systemd
from tests.launch.conftest import KEY, Systemd, served
from tests.launch.logs import PARENT_COMPLAINS, rank_fails
from tests.rig import needs

UNIT = {"unit": "kimi", "python": ""}


@pytest.fixture(autouse=True)
def _stand_in(unit):
    pass


@pytest.mark.parametrize(
    ("running", "before", "after", "verbs"),
    [
        (False, "start", "restore", ["start", "stop"]),
        (True, "start", "restore", []),
        (True, "reuse", "restore", []),
        (True, "restart", "restore", ["restart"]),
        (False, "restart", "restore", ["start", "stop"]),
        (False, "start", "keep", ["start"]),
        (True, "start", "stop", ["stop"]),
    ],
)
def test_a_run_does_to_a_unit_what_the_recipe_allows(unit, launcher, running, before, after, verbs):
    unit.set(running)
    run = launcher(**UNIT, unit_before=before, unit_after=after)
    assert run.up() == run.up() == "http://127.0.0.1:30000"
    assert run.down() == ("stop" in verbs)
    assert not run.down()
    assert unit.verbs() == verbs


def test_a_run_that_needed_no_server_stops_no_unit(unit, launcher):
    unit.set(running=True)
    assert not launcher(**UNIT, unit_after="stop").down()
    assert unit.verbs() == []


def test_a_unit_to_reuse_must_be_running(unit, launcher):
    with pytest.raises(DraftsetError, match=r"kimi\.service on this machine is inactive"):
        launcher(**UNIT, unit_before="reuse").up()
    assert launcher(**UNIT).standing_url() is None
    assert unit.verbs() == []


def test_a_unit_that_is_not_installed_is_named(unit, launcher):
    unit.set(running=False, LoadState="not-found")
    with pytest.raises(InputError, match="draftset server unit"):
        launcher(**UNIT).up()


def test_a_hook_stops_the_unit_that_a_dead_run_started(unit, launcher, monkeypatch):
    monkeypatch.setattr(systemd, "this_run", lambda: f"1 before-a-reboot on {socket.gethostname()}")
    launcher(**UNIT).up()
    assert launcher(**UNIT).down()
    assert unit.verbs() == ["start", "stop"]


def test_a_unit_that_someone_has_since_restarted_is_theirs(unit, launcher):
    run = launcher(**UNIT)
    run.up()
    unit.set(running=True, InvocationID="theirs")
    run.up()
    assert not run.down()
    assert unit.verbs() == ["start"]


def test_someone_elses_unit_that_died_in_mid_run_is_started_and_left_running(unit, launcher):
    unit.set(running=True)
    run = launcher(**UNIT)
    run.up()
    unit.set(running=False, ActiveState="failed")
    run.up()
    assert not run.down()
    assert unit.verbs() == ["start"]


def test_a_unit_that_is_crashing_has_died_and_is_still_ours_to_stop(unit, launcher):
    run = launcher(**UNIT, api_key=KEY)
    run.up()
    assert run.death() is None
    unit.log(f"api_key='other' {KEY}\nCUDA out of memory\n")
    unit.set(running=True, InvocationID="retry", NRestarts=1)
    unit.log("Loading again\n")
    assert run.death().startswith("Its log ends:\n  api_key=<key> <key>\n  CUDA out of memory\nSee")
    assert run.down()


@pytest.mark.parametrize(
    "ended", [{"ActiveState": "failed"}, {"ActiveState": "activating", "SubState": "auto-restart"}]
)
def test_a_units_death_is_not_blamed_on_an_earlier_starts_error(unit, launcher, ended):
    unit.set(running=False, ActiveState="failed", InvocationID="earlier")
    unit.log(rank_fails("ValueError: last week's"))
    run = launcher(**UNIT)
    run.up()
    unit.set(running=False, InvocationID="last", **ended)
    unit.log(rank_fails("ValueError: today's") + PARENT_COMPLAINS)
    assert run.death().startswith("Its log gives this cause:\n  ValueError: today's\n")
    assert "last week's" in run.logs(1000)


def test_a_dead_unit_whose_journal_cannot_be_read_says_so(unit, launcher):
    run = launcher(**UNIT)
    run.up()
    unit.set(running=False)
    assert "May this user read it?" in run.death()
    (seen,) = launcher(**UNIT).site.look([run.replica])
    assert "is inactive. See why: draftset server logs" in seen.cause


def test_a_hung_unit_is_restarted_only_if_it_is_ours_or_the_recipe_says_so(unit, launcher):
    ours = launcher(**UNIT)
    ours.up()
    ours.restart()
    assert ours.down()
    unit.set(running=True)
    theirs = launcher(**UNIT)
    theirs.up()
    with pytest.raises(DraftsetError, match="unit_before: restart"):
        theirs.restart()
    assert unit.verbs() == ["start", "restart", "stop"]


def test_a_kept_unit_outlasts_runs_until_asked(unit, launcher):
    launcher(**UNIT, unit_before="reuse").up(keep=True)
    run = launcher(**UNIT)
    run.up()
    assert not run.down()
    assert "active (running)" in run.status()
    assert run.down(asked=True)


def test_a_system_unit_goes_through_sudo_and_a_user_unit_does_not(unit, launcher):
    (unit.folder / "no-sudo").touch()
    with pytest.raises(DraftsetError, match=r"password is required\n.*NOPASSWD"):
        launcher(**UNIT).up()
    assert "sudo -n systemctl start kimi.service" in unit.calls()
    launcher(**UNIT, unit_scope="user").up()
    assert "systemctl --user start kimi.service" in unit.calls()


def test_flags_are_checked_before_a_running_unit_is_restarted(unit, launcher):
    unit.set(running=True)
    with pytest.raises(InputError, match="--tp-sise"):
        launcher(unit="kimi", unit_before="restart", args="--tp-sise 8").up()
    assert unit.verbs() == []


def test_a_unit_is_kept_and_as_old_as_systemd_says(unit, site):
    needs.linux()
    unit.set(running=True, ExecMainStartTimestampMonotonic=1)
    replica = site(**UNIT).add("kimi.service on this machine")
    assert replica.is_kept and replica.since == pytest.approx(psutil.boot_time(), abs=30)


def test_a_unit_beyond_loopback_needs_a_key_of_its_own(launcher):
    with pytest.raises(InputError, match="api_key_env"):
        launcher(unit="kimi", bind="0.0.0.0").up()


@pytest.mark.slow
def test_a_unit_is_used_on_each_of_several_hosts(gpu_box, site):
    unit = Systemd(gpu_box.home / "bin")
    run = site(**UNIT, ssh=[gpu_box.host, gpu_box.behind_jump])
    assert len({run.add(place).url for place in run.places}) == 2
    assert run.down() and set(unit.verbs()) == {"start", "stop"}


@pytest.mark.slow
def test_a_unit_on_the_box_is_started_and_tunnelled_to_over_ssh(gpu_box, launcher):
    server = served(launcher().up())
    unit = Systemd(gpu_box.home / "bin")
    run = launcher(**UNIT, ssh=gpu_box.host, port=server["port"])
    assert served(run.up())["pid"] == server["pid"]
    gpu_box.link.cut()
    assert run.death() is None
    gpu_box.link.restore()
    assert run.down()
    assert unit.verbs() == ["start", "stop"]
