"""Several servers on a box, and on several boxes."""

import os
import resource
import signal
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from draftset.errors import InputError, TransientError
from draftset.launch import boxes, machine, on_box, route
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.gpus import gpu_variables
from draftset.launch.ownership import record_name, replica_record_name
from draftset.launch.ports import replica_ports
from draftset.launch.site import End
from draftset.recipe.server import ServerSettings
from tests.launch.conftest import (
    KIMI,
    another_run,
    ask,
    command_lines,
    eventually,
    free_ports,
    lives,
    served,
)

slow = pytest.mark.slow
CUDA, HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@pytest.fixture(autouse=True)
def _no_gpus_are_chosen(monkeypatch):
    for name in (CUDA, HIP):
        monkeypatch.delenv(name, raising=False)


def add_all(site, keep=False):
    with ThreadPoolExecutor(site.replicas) as threads:
        return list(threads.map(lambda place: site.add(place, keep=keep), site.places))


def crashed_run(recipe):
    run, urls = another_run(recipe)
    with run:
        servers = [served(url) for url in urls.split()]
        run.kill()
    return servers


def gpus(count):
    return {CUDA: ",".join(map(str, range(count)))}


@pytest.mark.parametrize(
    ("env", "on_the_box", "shares"),
    [
        ({}, {}, [{CUDA: "0,1"}, {CUDA: "2,3"}]),
        ({}, {CUDA: "7,5,3,1,0"}, [{CUDA: "7,5"}, {CUDA: "3,1"}]),
        ({CUDA: "GPU-a, GPU-b,MIG-c,3"}, {CUDA: "0"}, [{CUDA: "GPU-a,GPU-b"}, {CUDA: "MIG-c,3"}]),
        ({HIP: "4,5,6,7"}, {}, [{HIP: "4,5", CUDA: "4,5"}, {HIP: "6,7", CUDA: "6,7"}]),
        ({CUDA: "4,5,6,7"}, {HIP: "0"}, [{HIP: "4,5", CUDA: "4,5"}, {HIP: "6,7", CUDA: "6,7"}]),
        ({CUDA: ""}, {}, [{}, {}]),
    ],
)
def test_replicas_share_the_gpus_that_the_recipe_or_the_box_names(recipe, env, on_the_box, shares):
    command = Command(recipe(replicas=2, args="--tp-size 2", env=env), KIMI, "")
    assert gpu_variables(command, Box(""), {"variables": on_the_box, "count": 0}) == shares


@slow
def test_too_few_gpus_are_refused_before_anything_is_loaded(site, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nprintf 'GPU 0: A\\n  MIG 1g\\nGPU 1: B\\n'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(
        InputError, match=r"3 GPUs .3 replicas with 1 each., but this machine has 2"
    ):
        site(replicas=3).add("replica 1")
    with pytest.raises(InputError, match=f"{CUDA} in server.env names 3"):
        site(replicas=2, gpus=2, env=gpus(3)).add("replica 1")


def test_a_fixed_port_counts_up_past_those_that_a_server_takes_beside_it(recipe):
    def ports(**server):
        return replica_ports(Command(recipe(replicas=3, **server), KIMI, ""))

    assert ports(port=8000) == [8000, 8001, 8002]
    assert ports(port=8000, args="--dp 2 --enable-dp-attention") == [8000, 8050, 8100]
    with pytest.raises(InputError, match="past 65535"):
        ports(port=65534)
    with pytest.raises(InputError, match=r"--nccl-port.*\n.*Leave it out"):
        ports(args="--nccl-port=4000")


def test_one_host_is_text_and_its_first_server_is_filed_as_before(recipe):
    assert (
        ServerSettings(ssh=["a.example"]).ssh == ServerSettings(ssh="a.example").ssh == "a.example"
    )
    for replicas in (1, 8):
        settings = recipe(ssh="a.example", replicas=replicas)
        assert replica_record_name(settings, "a.example", 0) == record_name(settings)


def test_a_unit_cannot_have_replicas(site):
    with pytest.raises(InputError, match="a unit is one server on each host"):
        site(unit="kimi", replicas=2)


def test_a_port_is_not_picked_again_while_its_server_is_loading(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    first = free_ports(6)
    monkeypatch.setattr(on_box, "SERVER_PORTS", range(first, first + 6))
    never_listens = ["sh", "-c", "exec sleep 60"]

    def start(name):
        return on_box.start(name, "", never_listens, {}, {}, "127.0.0.1", 0, {})

    with ThreadPoolExecutor(6) as threads:
        records = list(threads.map(start, "abcdef"))
    for each in records:
        os.killpg(each["pid"], signal.SIGKILL)
    assert len({each["port"] for each in records}) == 6


@slow
def test_eight_replicas_get_their_own_gpus_and_ports_from_one_try_of_the_flags(site, tmp_path):
    tries = tmp_path / "tries"
    run = site(replicas=8, gpus=2, env=gpus(16) | {"STAND_IN_TRIES": str(tries)})
    replicas = add_all(run)
    servers = [served(each.url) for each in replicas]
    assert [each["env"][CUDA] for each in servers] == [f"{n},{n + 1}" for n in range(0, 16, 2)]
    assert sorted(tries.read_text().split()) == ["check", *["start"] * 8]
    assert (replicas[1].name, replicas[1].gpus, replicas[1].detail) == ("replica 2", 2, "GPUs 2,3")

    os.kill(servers[2]["pid"], signal.SIGKILL)
    ends = [None, None, End.DIED, *[None] * 5]
    eventually(lambda: [each.end for each in run.look(replicas)] == ends)
    again = run.add("replica 3")
    assert again.id != replicas[2].id and served(again.url)["env"][CUDA] == "4,5"
    run.give_back(replicas[1:3])  # the third's earlier life
    assert not lives(servers[1]["pid"]) and ask(again.url) and ask(replicas[0].url)
    assert run.down() and not any(lives(each["pid"]) or lives(each["child"]) for each in servers)


@slow
def test_one_server_with_no_gpus_key_gets_no_gpu_variable(launcher):
    assert CUDA not in served(launcher(args="--tp-size 2").up())["env"]


@slow
def test_a_crashed_runs_replicas_are_adopted_with_their_age_and_the_surplus_is_stopped(
    site, recipe
):
    left = crashed_run(recipe(replicas=3, env=gpus(3)))
    crashed = time.time()
    time.sleep(0.5)
    replicas = add_all(site(replicas=2, env=gpus(3)))
    assert [served(each.url)["pid"] for each in replicas] == [each["pid"] for each in left[:2]]
    assert all(each.since < crashed + 0.4 and not each.is_kept for each in replicas)
    assert not lives(left[2]["pid"])


@slow
def test_no_replica_starts_while_an_earlier_one_holds_its_gpus(site, recipe):
    left = crashed_run(recipe(replicas=2, env=gpus(4)))
    site(replicas=2, gpus=2, env=gpus(4)).add("replica 1")
    assert not any(lives(each["pid"]) for each in left)


@slow
def test_down_stops_what_a_crashed_run_with_more_replicas_left(site, recipe):
    left = crashed_run(recipe(replicas=3, gpus=0))
    assert site().down() and not any(lives(each["pid"]) for each in left)


@slow
def test_kept_replicas_are_not_given_back(site):
    add_all(site(replicas=2, gpus=0), keep=True)
    run = site(replicas=2, gpus=0)
    replicas = add_all(run)
    run.give_back(replicas)
    assert not run.down() and all(each.is_kept and served(each.url) for each in replicas)
    with pytest.raises(InputError, match="draftset server down"):
        site(gpus=0).add("the server")


@slow
@pytest.mark.parametrize("ending", ["stopped", "dead"])
def test_a_key_is_made_for_a_server_beyond_loopback_and_lasts_as_long_as_it(
    site, ending, monkeypatch, tmp_path
):
    """The stand-in listens on loopback whatever it is told."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    run, later = site(bind="0.0.0.0"), site(bind="0.0.0.0")
    replica = run.add("the server")
    server, key = served(replica.url), replica.api_key
    assert len(key) >= 32 and server["api_key"] == key
    assert later.standing()[0].api_key == later.add("the server").api_key == key
    said = [later.describe(), repr(later.standing()), *later.logs(99).values(), *command_lines()]
    assert not [text for text in said if key in text]
    (file,) = [p for p in Path(tmp_path).rglob("*") if p.is_file() and key in p.read_text()]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    if ending == "stopped":
        later.down()
    else:
        os.kill(server["pid"], signal.SIGKILL)
    eventually(lambda: not file.exists())


@slow
def test_a_host_that_has_gone_silent_delays_nothing_on_the_others(gpu_box, site, monkeypatch):
    monkeypatch.setattr(boxes, "LOOK_SECONDS", 600)
    run = site(ssh=[gpu_box.host, "jump.example"], replicas=2, gpus=0)
    replicas = add_all(run)
    servers = [served(each.url) for each in replicas]
    assert len({each["pid"] for each in servers}) == 4
    gpu_box.link.cut()
    assert [each.detail for each in run.look(replicas)[1:3]] == [
        f"{gpu_box.host} does not answer",
        "",
    ]
    assert [bool(each.url) for each in run.standing()] == [False, False, True, True]
    assert "Could not reach" in run.logs(5)[replicas[0].name]

    with socket.create_server(("127.0.0.1", gpu_box.link.port)) as silent:
        os.kill(servers[3]["pid"], signal.SIGKILL)
        eventually(lambda: not lives(servers[3]["child"]))
        assert [each.end for each in run.look(replicas)] == [None, None, None, End.DIED]
        with silent.accept()[0] as waiting, ThreadPoolExecutor() as thread:
            stopping = thread.submit(run.down, asked=True)
            eventually(lambda: not lives(servers[2]["pid"]))
            assert waiting.recv(4) == b"SSH-" and not stopping.done()
            silent.close()
    assert isinstance(stopping.exception(), TransientError)
    gpu_box.link.restore()


@slow
def test_sshd_drops_none_of_many_connections_that_begin_at_once(gpu_box):
    box = Box("jump.example")
    with ThreadPoolExecutor(32) as threads:
        said = list(threads.map(lambda n: box.run(f"echo {n}", 100).stdout, range(32)))
    assert said == [f"{n}\n" for n in range(32)] and "MaxStartups" not in gpu_box.jump.log()


@slow
def test_tunnels_open_on_ports_of_their_own_in_a_run_with_many_files_open(gpu_box, monkeypatch):
    first, limits = free_ports(4), resource.getrlimit(resource.RLIMIT_NOFILE)
    among = range(first, first + 4)
    monkeypatch.setattr(route, "free_port", lambda *given: machine.free_port(*given, among))
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(2048, limits[0]), limits[1]))
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
    routes = [route.Route(Box(gpu_box.host), ServerSettings()) for _ in among]
    try:
        with ThreadPoolExecutor(4) as threads:
            assert len(set(threads.map(lambda each: each.open(gpu_box.link.port), routes))) == 4
    finally:
        for each in routes:
            each.close()
        for file in files:
            os.close(file)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
