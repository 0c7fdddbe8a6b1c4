import json
import os
import pty
import re
import shlex
import shutil
from pathlib import Path

import pytest

import draftset
from tests.rig import TINY_KIMI
from tests.rig.processes import free_port
from tests.rig.project import command, wait_for
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow


@pytest.fixture
def server(scripted, cli_project):
    server = scripted()
    cli_project.set(server={"urls": [server.url]})
    return server


def asked(server):
    return [each["user"] for each in server.requests() if " question " in each["user"]]


def test_flags_are_enough_and_the_server_names_its_model(cli_project, server, monkeypatch):
    monkeypatch.chdir(cli_project.folder)
    cli_project.prompts("my_set", 4)
    result = command("run", "--url", f"{server.url}/v1", "--dataset", "my_set.jsonl")
    assert result.status == 0, result.text
    assert [row["dataset"] for row in cli_project.rows()] == ["my_set"] * 4
    next_step = re.search(r"draftset (export .*) DIR", result.out)[1]
    assert command(*shlex.split(next_step), "exported").status == 0


def test_url_takes_the_place_of_every_launch_and_of_the_file_of_urls(project, server):
    launch = {"python": "python3", "ssh": "login.example", "replicas": 4, "slurm": {"nodes": 2}}
    project.set(server=launch | {"urls_file": "absent.txt"}).prompts("a", 2)
    result = project.run("--url", server.url, "--dry-run")
    assert result.status == 0 and f"Attach to {server.url}" in result.out
    assert "Slurm" not in result.text and "absent.txt" not in result.text


@pytest.mark.parametrize(
    ("change", "flags", "named"),
    [
        ({"sampling": {"temprature": 1}}, [], "sampling.temprature"),
        ({"datasets": {"b": "absent.jsonl"}}, [], "absent.jsonl"),
        ({"datasets": {"b": "empty.jsonl"}}, [], "empty.jsonl"),
        ({"model": {"id": "./absent"}}, [], "absent"),
        ({"server": {"api_key_env": "NOT_SET_ANYWHERE"}}, [], "NOT_SET_ANYWHERE"),
        ({"server": {"python": None, "args": "--tp-size 8"}}, [], "server.python"),
        ({}, ["--only", "c"], "'c'"),
        ({}, ["--family", "kimi"], "kimi_k2"),
        ({}, ["--refresh", "10"], "--refresh"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_the_input_is_named_before_any_server_starts(cli_project, change, flags, named):
    (cli_project.folder / "empty.jsonl").touch()
    cli_project.prompts("a", 2)
    result = cli_project.set(server={"python": "/nowhere/python"}).set(**change).run(*flags)
    assert result.status == 2
    assert named in result.err
    assert len(result.err.splitlines()) <= 4
    assert "/nowhere/python" not in result.err  # a launch would have failed on it first


def test_an_unreachable_server_is_named_without_a_traceback(cli_project):
    url = f"http://127.0.0.1:{free_port()}"
    cli_project.set(server={"urls": [url], "start_timeout": "1s"}).prompts("a", 2)
    result = cli_project.run()
    assert result.status == 1
    assert f"Health probe failed on {url}" in result.err
    assert "Traceback" not in result.text
    report = Path(re.search(r"Report: (.*)", result.err)[1])
    assert "Health probe failed" in report.read_text()


def test_a_run_with_nothing_to_generate_starts_no_server(cli_project):
    cli_project.prompts("a", 3)
    fill_store(cli_project)
    result = cli_project.set(server={"python": "/absent/python"}).run()
    assert (result.status, "No server is needed" in result.out) == (0, True)


def test_a_dry_run_says_what_would_happen_and_writes_nothing(project):
    project.set(server={"python": "/opt/env/bin/python"}).prompts("a", ["x", "y", "x"])
    result = project.run("--dry-run")
    assert "a: of 2 conversations, reuse 0, generate 2." in result.out
    assert "duplicate 1" in result.out
    assert "--reasoning-parser kimi_k2 --tool-call-parser kimi_k2" in result.out
    assert not Path(project.output).exists()
    fill_store(project)
    assert "reuse 2, generate 0." in project.run("--dry-run").out


def test_a_pilot_projects_the_run_and_keeps_its_replies(cli_project, server):
    cli_project.prompts("a", 100)
    cli_project.prompts("b", 4)
    result = cli_project.run("--pilot", 10)
    assert result.status == 0, result.text
    assert "a: 100 calls, 2,400 supervised tokens, 0.0% cut; rejected: none" in result.out
    assert "In all: 104 calls" in result.out
    assert re.search(
        r"Still to generate: about 2,160 tokens, in about \d+ s on 8 slots", result.out
    )
    assert (len(asked(server)), cli_project.releases()) == (14, [])
    assert cli_project.run().status == 0
    assert len(asked(server)) == 104


def test_a_failed_gate_stays_failed_until_its_dataset_is_rerun(cli_project, server):
    cli_project.prompts("good", 8)
    cli_project.prompts("bad one", 8)
    server.rule("bad one", skip_reasoning=True)
    assert cli_project.run().status == 1
    server.clear_rules()
    result = cli_project.run()
    assert (result.status, len(asked(server))) == (1, 16)
    show, rerun = (shlex.split(line) for line in re.findall(r":  draftset (.*)", result.err))
    assert command(*show).out.count("rejected, empty_reasoning") == 3
    assert command(*rerun).status == 0
    assert (len(asked(server)), len(cli_project.rows())) == (24, 16)
    assert "No rejected replies" in command(*show).out


def test_prefects_cache_is_used_and_never_vouches_for_a_changed_file(cli_project, server):
    def states():
        from prefect import get_client

        with get_client(sync_client=True) as client:
            runs = client.read_task_runs(limit=200, sort="EXPECTED_START_TIME_DESC")
        return {run.name for run in runs if run.state_name == "Cached"}

    cli_project.prompts("cached", 3)
    for _ in range(3):
        assert cli_project.run().status == 0
    wait_for(lambda: "gate cached" in states())
    cli_project.prompts("cached", 5)
    shutil.rmtree(Path(cli_project.output, "store/segments"))
    assert cli_project.run().status == 0
    assert (len(asked(server)), len(cli_project.rows())) == (3 + 5, 5)


def test_a_live_run_can_be_read_published_from_and_not_joined(cli_project, server):
    server.rule("question 7", fault="hang")
    server.rule("question 1", text="Hm \x1b[2J [bold]</think>An answer.")
    cli_project.prompts("a", 10)
    leader, follower = pty.openpty()
    cli_project.env |= {"TERM": "xterm", "COLUMNS": "100"}
    run = cli_project.spawn("run", cli_project.recipe, stdout=follower)
    os.close(follower)
    screen = bytearray()
    wait_for(lambda: screen.extend(os.read(leader, 65536)) or b"9/10" in screen)
    assert all(word in screen for word in (b"Done", b"Rejected", b"Tokens/s", b"Time left"))
    os.close(leader)  # the terminal goes away, and the run goes on

    status = json.loads(command("status", cli_project.output, "--json").out)
    assert (status["state"], status["run"]["progress"]["a"]["done"]) == ("running", 9)
    shown = command("show", cli_project.output, "--last", 9).out
    assert shown.count("kept") == 9
    assert r"Hm \x1b[2J [bold]" in shown
    assert "<think>⟦" in command("show", cli_project.output, "--tokens").out

    second = cli_project.run()
    assert (second.status, f"process {run.pid}" in second.err) == (3, True)
    assert command("publish", cli_project.output).status == 3
    assert command("publish", cli_project.output, "--partial").status == 0
    assert (cli_project.release().manifest.partial, len(cli_project.rows())) == (True, 9)
    run.terminate()
    assert run.wait() == 3


def test_the_embedded_engine_gives_ids_that_the_model_would(cli_project):
    import torch
    from transformers import AutoModelForCausalLM

    cli_project.set(sampling={"temperature": 0})
    cli_project.prompts("a", ["what is " * n for n in range(1, 9)])
    cli_project.prompts("short", ["why"], sampling={"max_tokens": 3, "presence_penalty": 0.1})
    cli_project.prompts("long", ["how", "x y " * 2000], sampling={"temperature": 1})
    assert cli_project.run().status == 0
    assert cli_project.release().manifest.datasets["long"].skipped == {"too_long": 1}
    model = AutoModelForCausalLM.from_pretrained(TINY_KIMI)
    for row in cli_project.rows():
        ids, count = row["input_ids"], sum(row["loss_mask"])
        if row["dataset"] == "a":  # padding in a batch must change nothing
            assert (
                model(torch.tensor([ids])).logits[0, -count - 1 : -1].argmax(1).tolist()
                == ids[-count:]
            )
        assert (row["finish_reason"] == "length") == (row["dataset"] == "short") == (count == 3)


def test_the_python_api_runs_a_recipe_and_opens_its_release(cli_project, server):
    cli_project.prompts("a", 6)
    server.rule("question", skip_reasoning=True)
    recipe = draftset.load_recipe(cli_project.recipe)
    with pytest.raises(draftset.DraftsetError, match="empty_reasoning"):
        draftset.run(recipe)
    with pytest.raises(draftset.InputError, match="no dataset"):
        draftset.run(recipe, only=["b"])
    server.clear_rules()
    release = draftset.run(recipe, only=["a"])
    assert release.manifest["datasets"]["a"]["kept"] == 6
    assert sum(len(batch) for batch in release.batches()) == 6
    assert draftset.open_release(cli_project.output).id == draftset.open_release(release.path).id
