import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from draftset.errors import StoppedEarly, TransientError
from draftset.storage import Folder
from draftset.store.lease import Holder, Lease
from tests.rig.project import wait_for


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("s3").new_bucket()
    return Folder(root) / "lease"


def claim(folder, number=1, **facts):
    """As a run on another machine would write it."""
    holder = {"token": "theirs", "host": "other.example", "machine": "other.example", "pid": 1}
    times = {"process_started": 0, "since": time.time(), "expires": time.time() + 300}
    folder.write(f"{number:08d}.json", Holder(**holder | times | facts).model_dump_json().encode())


def test_a_second_run_is_refused_until_the_first_lets_go(folder):
    with Lease(folder), pytest.raises(StoppedEarly, match="Another run"), Lease(folder):
        pass
    with Lease(folder) as lease:
        assert lease.holder().token == lease.token and len(folder.names()) == 1


def test_another_machines_lease_holds_until_it_expires(folder):
    claim(folder)
    with pytest.raises(StoppedEarly, match=r"process 1 on other\.example"), Lease(folder):
        pass
    claim(folder, expires=time.time() - 1)
    with Lease(folder) as lease:
        lease.check()


def test_of_many_who_take_over_a_dead_runs_lease_exactly_one_wins(folder):
    def take(_):
        with suppress(StoppedEarly):
            return Lease(folder).__enter__()

    claim(folder, expires=1)
    with ThreadPoolExecutor(8) as threads:
        (winner,) = filter(None, threads.map(take, range(8)))
    winner.__exit__()


def test_a_live_run_keeps_moving_its_expiry(folder):
    with Lease(folder, lifetime=0.5) as lease:
        first = lease.holder().expires
        wait_for(lambda: lease.holder().expires > first)


def test_a_run_learns_that_it_was_taken_over_and_leaves_the_new_lease_alone(folder):
    with Lease(folder, lifetime=0.5) as lease:
        claim(folder, number=2)
        wait_for(lambda: lease.is_lost)
        with pytest.raises(StoppedEarly, match="took over the output"):
            lease.check()
    assert Lease(folder).holder().token == "theirs"


def test_a_dead_run_on_this_machine_blocks_nobody(tmp_path):
    folder = Folder(tmp_path)
    with Lease(folder) as lease:
        ours = lease.holder()
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    claim(folder, machine=ours.machine, pid=dead.pid)
    assert Lease(folder).holder() is None
    claim(folder, machine=ours.machine, pid=ours.pid)  # after a reboot, the pid is someone else's
    assert Lease(folder).holder() is None


@pytest.mark.parametrize("torn", [b"", b'{"token": "the'])
def test_nor_does_a_file_torn_by_a_power_failure_or_a_stray_one(tmp_path, torn):
    folder = Folder(tmp_path)
    folder.write("00000007.json", torn)
    folder.write("notes.txt", b"hello")
    with Lease(folder) as lease:
        lease.check()


def test_nor_does_our_own_lease_that_an_outage_kept_us_from_giving_back(tmp_path, monkeypatch):
    def refuse(*_):
        raise TransientError("away")

    with monkeypatch.context() as outage, Lease(Folder(tmp_path)):
        outage.setattr(Folder, "write", refuse)
    assert Lease(Folder(tmp_path)).holder() is None
