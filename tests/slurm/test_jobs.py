"""The site on real Slurm, a step at a time."""

import json
import shlex
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from draftset.errors import InputError, TransientError
from draftset.launch.site import End
from draftset.launch.slurm.login import LOGS_KEPT
from tests.launch.conftest import KEY, command_lines
from tests.rig import ROOT, TINY_KIMI, environments, needs
from tests.rig.processes import answers
from tests.rig.project import wait_for
from tests.slurm.conftest import look_until, number

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("slurm")]

ANOTHER_RUN = """
import sys
from draftset.families.table import family_named
from draftset.launch.sites import site_for
from draftset.recipe.recipe import Recipe
site = site_for(Recipe.model_validate_json(sys.argv[1]), family_named("kimi_k2"), "")
print(site.add().name, flush=True)
sys.stdin.read()
"""
HELD = {"options": "--hold"}


def has_ended(replica):
    return replica.end


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"slurm": {"partition": "nope"}}, "invalid partition specified: nope"),
        ({"gpus": 8}, "configuration is not available"),
        ({"slurm": {"options": "--bogus"}}, "unrecognized option '--bogus'"),
        ({"slurm": {"partition": "short", "time": "1h"}}, "10 min 0 s that the partition short"),
        ({"args": "--tp-sise 2"}, "unrecognized arguments: --tp-sise"),
        ({"env": {"PYTHONPATH": ""}}, "SGLang is not installed"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(site, slurm, server, words):
    with pytest.raises(InputError, match=words):
        site(**server).open()
    assert slurm.queue() == {}


def test_a_time_over_one_partitions_limit_is_taken_if_another_allows_it(site):
    ours = site(slurm={"partition": "short,main", "time": "1h"})
    ours.open()
    assert not look_until(ours, [ours.add()], lambda each: each.since or each.end)[0].end


def test_two_nodes_get_their_ranks_and_the_heads_address(site, slurm, stand_ins):
    sglang = site(gpus=2, slurm={"nodes": 2, "options": "--nodelist=n[2-3]"})
    vllm = site(backend="vllm", slurm={"nodes": 2, "options": "--nodelist=n1,n4"})
    first, second = sglang.add(), vllm.add()
    head, other = (stand_ins.started(number(first), rank) for rank in (0, 1))
    assert [(each["node_rank"], each["host"]) for each in (head, other)] == [
        ("0", "localhost"),
        ("1", "127.0.0.1"),
    ]
    assert head["dist_init_addr"] == other["dist_init_addr"] != f"localhost:{head['port']}"
    assert head["dist_init_addr"].startswith("localhost:")
    assert {(each["nnodes"], each["tp_size"]) for each in (head, other)} == {("2", "4")}
    (first,) = sglang.look([first])
    assert (first.url, first.gpus, first.place) == (f"http://localhost:{head['port']}", 4, "n[2-3]")

    head, other = (stand_ins.started(number(second), rank) for rank in (0, 1))
    assert [(each["node_rank"], each["headless"]) for each in (head, other)] == [
        ("0", False),
        ("1", True),
    ]
    for name in ("master_addr", "master_port", "data_parallel_rpc_port", "nnodes"):
        assert head[name] == other[name] is not None
    assert (head["master_addr"], other["env"]["VLLM_API_KEY"]) == ("127.0.0.1", second.api_key)
    assert sglang.down() and slurm.queue() == {} and stand_ins.are_gone()


@pytest.mark.parametrize(
    "name",
    ["sglang-0.5.9", "sglang-1.0.1", pytest.param(environments.VLLM, marks=pytest.mark.vllm)],
)
def test_the_real_parsers_read_the_flags_for_two_nodes(site, name):
    """A parser reports all that it does not know, so one wrong flag shows that it was asked."""
    server = {"python": str(needs.environment(name)), "backend": name.partition("-")[0]}
    server |= {"model_path": str(TINY_KIMI), "env": {"PYTHONPATH": ""}, "args": "--bogus"}
    with pytest.raises(InputError, match="unrecognized arguments: --bogus\n"):
        site(slurm={"nodes": 2}, **server).open()


def test_the_key_is_kept_from_view_and_the_recipes_text_stays_text(
    site, slurm, stand_ins, state, program, monkeypatch, tmp_path
):
    text = f"$(touch {tmp_path}/ran) `id` \"a\" 'b' \\n {{rank}} %j; #"
    program("sbatch", f'env >{tmp_path}/submitted; exec $real "$@"')
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("SBATCH_PARTITION", "nope")
    monkeypatch.setenv("SQUEUE_PARTITION", "aside")
    (tmp_path / "env").mkdir()
    setup = [f"printf '#!/bin/sh\\nexec {sys.executable} \"$@\"' >{tmp_path}/env/late-python"]
    setup += [
        "set -eu",
        f"chmod +x {tmp_path}/env/*",
        f"export PATH={tmp_path}/env:$PATH FROM_SETUP=yes",
    ]
    ours = site(
        KEY,
        api_key_env="MY_KEY",
        python="late-python",
        args=shlex.join(["--chat-template", text]),
        env={"TEXT": text},
        slurm={"partition": "main", "setup": setup, "options": shlex.join(["--comment", text])},
    )
    ours.open()
    replica = ours.add()
    started = stand_ins.started(number(replica))
    assert (started["api_key"], replica.api_key, started["env"]["FROM_SETUP"]) == (KEY, KEY, "yes")
    assert started["chat_template"] == started["env"]["TEXT"] == text
    shown = slurm.say("scontrol", "show", "job", number(replica))
    script = slurm.say("scontrol", "write", "batch_script", number(replica), "-")
    assert f"Comment={text}" in shown and script in ours.describe()
    assert "s3cret" not in "".join([shown, script, (tmp_path / "submitted").read_text()])
    assert not [line for line in command_lines() if KEY in line]
    files = [path for path in state.rglob("*") if path.is_file()]
    (key,) = [path for path in files if "s3cret" in path.read_text()]
    assert key.stat().st_mode & 0o777 == 0o600
    assert not ours.look([replica])[0].end
    assert ours.down() and not key.exists() and not (tmp_path / "ran").exists()


def test_a_container_is_pyxiss_to_run_and_a_server_on_loopback_needs_no_key(
    site, stand_ins, program, tmp_path
):
    """pyxis is not installed, so its options are taken out on the way to srun."""
    program(
        "srun",
        f'for a; do shift; case $a in --container-*) echo "$a" >>{tmp_path}/pyxis;;\n'
        '*) set -- "$@" "$a";; esac; done; exec $real "$@"',
    )
    slurm = {"container": "registry.example#a/b:1", "options": "--container-mounts=/c:/c:ro"}
    ours = site(bind="127.0.0.1", model_path="/weights", slurm=slurm)
    replica = ours.add()
    assert stand_ins.started(number(replica))["api_key"] is None and not replica.api_key
    image, mounts = (tmp_path / "pyxis").read_text().splitlines()
    assert image == "--container-image=registry.example#a/b:1"
    assert mounts.endswith(f"/{replica.id},/weights:/weights,/c:/c:ro")


def test_each_death_is_told_with_its_cause(site, slurm, stand_ins, request):
    taken = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(taken.close)
    port = taken.getsockname()[1]
    causes = {
        "gives this cause:\n  MemoryError: CUDA": site(mode="crash-1", slurm={"nodes": 2}),
        "setup failed: cd /nowhere": site(slurm={"setup": "true\ncd /nowhere\ntrue"}),
        "cannot run /no/python": site(python="/no/python"),
        f"port {port}: Address already in use": site(port=port),
        "never start it: PartitionTimeLimit": site(slurm={"partition": "short", "time": "1h"}),
    }
    replicas = {words: each.add() for words, each in causes.items()}
    for words, each in causes.items():
        (dead,) = look_until(each, [replicas[words]], has_ended)
        assert dead.end is End.DIED and words in dead.cause
    assert "MemoryError" in each.logs(30)[next(iter(replicas.values())).name]
    wait_for(lambda: slurm.queue() == {} and stand_ins.are_gone())


def test_jobs_that_wait_are_suspended_or_cancelled_are_seen_for_what_they_are(
    site, slurm, stand_ins, monkeypatch
):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    ours, before = site(gpus=2, slurm={"time": "1h"}), time.time()
    replicas = [
        ours.add(avoid=["n1", "n[2-3]"]),
        ours.add(avoid=["n[1-4]"]),
        ours.add(avoid=["n9"]),
    ]
    replicas = look_until(ours, replicas, lambda each: each.url)
    assert replicas[0].place == "n4"
    assert all(before - 5 < each.since < time.time() for each in replicas)
    assert all(abs(each.until - each.since - 3600) < 10 for each in replicas)
    waiting, held = ours.add(avoid=["n[1-3]"]), ours.add(avoid=["n[1-3]"])
    slurm.say("scontrol", "hold", number(held))
    waiting, held = look_until(ours, [waiting, held], lambda each: each.detail)
    assert waiting.since is waiting.end is held.end is None and "scontrol release" in held.detail
    assert waiting.detail == "Resources" or waiting.detail.startswith("ReqNodeNotAvail")
    ours.give_back([waiting, held])

    slurm.say("scancel", number(replicas[0]))
    slurm.say("scontrol", "suspend", number(replicas[1]))
    lost = look_until(ours, replicas[:2], has_ended)
    assert [each.end for each in lost] == [End.TAKEN] * 2 and lost[1].detail == "suspended"
    wait_for(lambda: list(slurm.queue()) == [number(replicas[2])])
    assert [each.id for each in ours.standing()] == [replicas[2].id]


def test_only_our_own_jobs_are_adopted_or_cancelled(site, slurm, stand_ins, state, tmp_path):
    ours = site(slurm=HELD)
    ours.add()
    (folder,) = state.glob("**/jobs/*")
    name = slurm.say("squeue", "--noheader", "--partition=main", "--format=%j")
    by_name = slurm.submit("--hold", f"--job-name={name}")
    by_script = slurm.say("sbatch", "--parsable", "--output=/dev/null", folder / "job.sh")
    assert ours.down() and set(slurm.queue()) == {by_name, by_script}

    # After the controller's state is lost, its ids are used again.
    slurm.say("scancel", number(ours.add()))
    next(state.glob("**/jobs/*/id")).write_text(by_name)
    assert not ours.down(asked=True)

    recipe = {"model": {"id": "acme/tiny"}, "output": {"path": str(tmp_path / "out")}}
    recipe = json.dumps(recipe | {"server": stand_ins.server("idle", slurm=HELD)})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", ANOTHER_RUN, recipe], cwd=ROOT, **pipes) as run:
        theirs = run.stdout.readline().split()[1]
        assert ours.open() == [] and not ours.down() and theirs in slurm.queue()
    assert [number(each) for each in ours.open()] == [theirs]
    assert site(slurm=HELD, args="--tp-size 2").open() == []
    assert set(slurm.queue()) == {by_name, by_script}


def test_kept_jobs_outlast_a_run_and_are_replaced_only_when_asked(site, slurm):
    kept = site(slurm=HELD).add(keep=True)
    run = site(slurm=HELD)
    (found,) = run.open()
    assert (found.id, found.api_key, found.is_kept) == (kept.id, kept.api_key, True)
    run.give_back([found])
    assert not run.down()
    with pytest.raises(InputError, match="other settings"):
        site(slurm=HELD, gpus=2).open()
    assert list(slurm.queue()) == [number(kept)]
    assert site(slurm=HELD, gpus=2).open(keep=True) == [] and slurm.queue() == {}


def test_a_controller_in_trouble_is_waited_for_and_leaves_no_job_forgotten(site, slurm, program):
    ours = site(slurm=HELD)
    for said, before in [
        ("QOSMaxSubmitJobPerUserLimit", ""),
        ("Batch job submission failed: Socket timed out on send/recv", '$real "$@" >/dev/null;'),
    ]:
        program("sbatch", f"{before} echo 'sbatch: error: {said}' >&2; exit 1")
        with pytest.raises(TransientError, match=said):
            ours.add()
    assert len(slurm.queue()) == 1
    broken = program("squeue", "echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(TransientError, match="Unable to contact"):
        ours.look([])
    broken.unlink()
    assert ours.look([]) == [] and slurm.queue() == {}


def test_a_job_is_neither_lost_nor_forgotten_while_its_folder_cannot_be_read(site, slurm, state):
    ours = site(slurm=HELD)
    replica = ours.add()
    state.rename(state.with_name("unmounted"))
    assert not ours.look([replica])[0].end
    assert ours.down() and slurm.queue() == {}


def test_many_jobs_take_one_squeue_and_one_scancel_and_leave_few_files(
    site, slurm, state, program, tmp_path
):
    ours = site(slurm=HELD)
    with ThreadPoolExecutor(4) as threads:
        replicas = list(threads.map(lambda _: ours.add(), range(LOGS_KEPT + 10)))
    for folder in state.glob("**/jobs/*"):
        (folder / "log").touch()
    for name in ("squeue", "scancel", "scontrol"):
        program(name, f'echo {name} >>{tmp_path}/calls; exec $real "$@"')
    assert len(ours.look(replicas)) == len(replicas)
    assert (tmp_path / "calls").read_text().split() == ["squeue"]
    assert ours.down() and (tmp_path / "calls").read_text().count("scancel") == 1
    assert slurm.queue() == {}
    assert [path.suffix for path in state.rglob("*") if path.is_file()] == [".log"] * LOGS_KEPT


def test_over_ssh_nodes_are_reached_by_tunnels_that_are_mended(login_node, site, slurm):
    ours = site(mode="", ssh=login_node.behind_jump, slurm={"options": "--nodelist=n1"})
    assert ours.open() == []
    replicas = look_until(
        ours, [ours.add(), ours.add()], lambda e: e.url and answers(e.url + "/health")
    )
    ports = [
        json.loads(path.read_text())["port"] for path in login_node.home.glob("**/jobs/*/address")
    ]
    assert len({*ports, *(int(each.url.rpartition(":")[2]) for each in replicas)}) == 4

    login_node.link.cut()
    wait_for(lambda: not any(answers(f"{each.url}/health") for each in replicas))
    with pytest.raises(TransientError, match="over ssh"):
        ours.look(replicas)
    login_node.link.restore()
    mended = look_until(ours, replicas, lambda each: answers(f"{each.url}/health"))
    assert [each.url for each in mended] == [each.url for each in replicas]
    assert ours.down() and slurm.queue() == {}
    assert not any(answers(f"{each.url}/health") for each in replicas)
