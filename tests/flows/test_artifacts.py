"""What the Prefect UI tells of a run, without its terminal."""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest

from draftset.tasks.artifacts import gate_keys
from tests.flows.watching import assert_looks_like_a_clean_stop, replies_so_far
from tests.rig.project import wait_for
from tests.rig.releases import fill_store

slow = pytest.mark.slow


@pytest.fixture
def server(cli_project, scripted):
    server = scripted(vary=True)
    cli_project.set(server={"urls": [server.url]})
    return server


@slow
def test_the_summary_has_the_work_the_gates_the_release_and_the_next_step(cli_project, server, api):
    cli_project.prompts("chat", 10)
    fill_store(cli_project)
    cli_project.prompts("chat", 13)
    assert cli_project.run("--refresh", "20%").status == 0
    run, release = api.newest_run(), cli_project.release().manifest.release
    summary = api.artifacts(run)["summary"]
    assert summary["description"].startswith("Published a release: 13 rows")
    assert "| chat | 3 | 2 | 8 | 120 | 13 | passed |" in summary["data"]
    assert f"{release}/report.html" in summary["data"] and "draftset export" in summary["data"]
    logged = [each["message"] for each in api.logs(run)]
    assert any(line.startswith("Published a release") and "\n" in line for line in logged)
    assert not any("\\n" in line for line in logged)


@slow
def test_a_failed_gate_is_one_red_task_and_is_never_cached(cli_project, server, api):
    server.rule("bad", skip_reasoning=True)
    cli_project.prompts("bad", 8)
    cli_project.prompts("good", 8)
    for good in ("Completed", "Cached"):
        assert cli_project.run().status == 1
        run = api.newest_run()
        wanted = {"gate bad": "Failed", "gate good": good}
        wait_for(lambda run=run, wanted=wanted: wanted.items() <= api.tasks(run).items())
    assert list(api.tasks(run).values()).count("Failed") == 1
    summary = api.artifacts(run)["summary"]
    assert summary["description"].startswith("Failed: bad failed the empty")
    assert "--only bad" in summary["data"] and "| 8 | passed |" in summary["data"]
    assert not any("\\n" in each["message"] for each in api.logs(run))


@slow
def test_a_deadline_is_a_clean_stop_and_its_dataset_is_unfinished(cli_project, server, api):
    server.rule("question 3", fault="hang")
    cli_project.set(schedule={"max_duration": "6s"}).prompts("chat", 8)
    result = cli_project.run()
    assert (result.status, "unfinished" in result.out) == (3, True)
    run = api.newest_run()
    assert_looks_like_a_clean_stop(api, run, "Stopped at the deadline.")
    assert api.ending(run)["message"].startswith("Stopped at the deadline.")
    assert "is unfinished" in api.artifacts(run)["gates-chat"]["description"]
    wait_for(lambda: api.tasks(run).get("gate chat") == "Unfinished")


@slow
def test_the_progress_card_has_every_dataset_and_its_time_and_a_pause_holds(
    cli_project, server, api, scripted
):
    server.set(ms_per_token=20)
    other = scripted(ms_per_token=20)
    cli_project.set(server={"urls": [server.url, other.url]})
    cli_project.prompts("chat", 2000)
    cli_project.prompts("maths", 2000)

    def card():
        return api.artifacts(run).get("progress", {}).get("description", "")

    with ThreadPoolExecutor() as threads:
        result = threads.submit(copy_context().run, cli_project.run)
        wait_for(lambda: replies_so_far(cli_project))
        run = api.newest_run()
        try:
            wait_for(lambda: "tokens/s" in card())
            first_line = card().splitlines()[0]
            assert re.match(r"Generating, as of \d\d:\d\d:\d\d UTC.*chat.*maths", first_line)
            assert "2 servers: 2 in use" in first_line
            assert wait_for(lambda: api.artifacts(run).get("servers"))["data"].count("in use") == 2
            api.post(f"flow_runs/{run}/set_state", {"state": {"type": "PAUSED"}})
            wait_for(lambda: card().startswith("Paused") and not server.stats()["in_flight"])
            wait_for(lambda: "tokens/s" not in card())
            api.post(f"flow_runs/{run}/resume")
            wait_for(lambda: server.stats()["in_flight"])
        finally:
            api.cancel(run)
        assert result.result().status == 3


@slow
def test_a_pilot_is_a_flow_of_its_own_and_its_projection_is_on_the_card(cli_project, server, api):
    cli_project.prompts("chat", 100)
    assert cli_project.run("--pilot", 10).status == 0
    run = api.newest_run()
    assert api.get(f"flows/{api.get(f'flow_runs/{run}')['flow_id']}")["name"] == "draftset-pilot"
    summary = api.artifacts(run)["summary"]
    assert re.match(r"Pilot done.*2,160 tokens, in about \d+ s", summary["description"])
    assert "chat: 100 calls" in summary["data"]


@slow
def test_a_share_with_no_percent_sign_is_explained_in_words(cli_project, api):
    from draftset.flows.forms import regenerate

    cli_project.prompts("chat", 1)
    state = asyncio.run(regenerate(str(cli_project.recipe), "20", return_state=True))
    assert state.name == "BadInput" and "write it like 20% or 0.2" in state.message
    assert "pattern" not in regenerate.parameters.properties["refresh"]
    run = api.newest_run()
    assert api.artifacts(run)["summary"]["description"].startswith("Failed: refresh is wrong")
    assert any(each["level"] == logging.ERROR for each in api.logs(run))


def test_every_dataset_gets_a_card_title_of_its_own():
    keys = gate_keys(["chat", "数学", "代码", "a b", "a_b", "!!"])
    assert list(keys.values()) == [
        "gates-chat",
        "gates-shu-xue",
        "gates-dai-ma",
        "gates-a-b-4",
        "gates-a-b-5",
        "gates-6",
    ]
