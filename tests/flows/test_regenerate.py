import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import pytest

from tests.flows.watching import Webhook, replies_so_far
from tests.rig.project import command, wait_for

pytestmark = pytest.mark.slow
ODD = "B1_a/b {c} 100%"


def test_a_run_shows_its_graph_progress_probes_and_gates(cli_project, scripted, api, webhook):
    cli_project.prompts(ODD, 6)
    cli_project.prompts("数学", 5)
    cli_project.set(server={"urls": [scripted().url]})
    assert cli_project.run().status == 0
    run = api.newest_run()

    expected = {
        "select": {f"prepare {ODD}", "prepare 数学"},
        "server up": {f"plan {ODD}", "plan 数学"},
        "health": {"server up"},
        "probes": {"health"},
        "server down": {f"generate {ODD}", "generate 数学"},
        "merge": {"server down"},
        "publish": {f"tokenize {ODD}", "tokenize 数学"},
        "tidy": {"publish"},
    }
    for name in (ODD, "数学"):
        expected |= {
            f"prepare {name}": set(),
            f"plan {name}": {"select"},
            f"generate {name}": {"probes"},
            f"gate {name}": {"merge"},
            f"tokenize {name}": {f"gate {name}"},
        }
    wait_for(lambda: "tidy" in api.parents(run))
    assert api.parents(run) == expected

    artifacts = api.artifacts(run)
    assert set(artifacts) == {
        "summary",
        "progress",
        "prompts",
        "probes",
        "gates-b1-a-b-c-100",
        "gates-shu-xue",
    }
    assert artifacts["progress"]["data"] == 100 and "6 of 6" in artifacts["progress"]["description"]
    assert artifacts["prompts"]["data"].count("Columns used") == 2
    assert "| reasoning | passed |" in artifacts["probes"]["data"]
    gates = artifacts["gates-b1-a-b-c-100"]["data"]
    assert "data:image/png" in gates and f"--only '{ODD}'" in gates
    assert webhook.heard == []


def test_a_failed_probe_is_shown_and_sent_with_its_fix(cli_project, scripted, api, webhook):
    cli_project.prompts("chat", 3)
    cli_project.set(server={"urls": [scripted(reasoning_parser=None).url]})
    assert cli_project.run().status == 1
    run = api.newest_run()
    assert "| reasoning | failed |" in api.artifacts(run)["probes"]["data"]
    (message,) = webhook.heard
    assert message["subject"] == "draftset recipe: the run failed"
    assert "--reasoning-parser kimi_k2" in message["body"] and run in message["body"]


def test_a_tripwire_is_sent_while_the_other_datasets_go_on(cli_project, scripted, webhook):
    server = scripted(slots=64)
    server.rule("poems", skip_reasoning=True)
    server.rule("chat question 0", fault="hang", times=1)
    cli_project.prompts("poems", 60)
    cli_project.prompts("chat", 5)
    cli_project.set(server={"urls": [server.url]})
    with ThreadPoolExecutor() as threads:
        result = threads.submit(copy_context().run, cli_project.run)
        try:
            wait_for(lambda: webhook.heard)
            wait_for(lambda: replies_so_far(cli_project))  # its state is written twice a second
            wait_for(lambda: any(each["user"] == "chat question 0" for each in server.requests()))
            assert not result.done()
        finally:
            server.outage(0.1)  # ends the request that hangs
        assert result.result().status == 1
    assert webhook.subjects == [
        "draftset recipe: the tripwire stopped poems",
        "draftset recipe: the run failed",
    ]
    assert "empty_reasoning" in webhook.heard[0]["body"]
    assert "--only poems" in webhook.heard[0]["body"]


def test_a_lost_server_is_sent_and_a_deadline_is_not(cli_project, scripted, webhook):
    server = scripted()
    server.rule("chat", fault="hang")
    cli_project.prompts("chat", 5)
    cli_project.set(server={"urls": [server.url]}, schedule={"max_duration": 1})
    assert (cli_project.run().status, webhook.heard) == (3, [])

    server.clear_rules()
    server.rule("chat", fault="kill", down_for=600)
    cli_project.set(server={"outage_timeout": 0}, schedule=None)
    assert cli_project.run().status == 3
    assert webhook.subjects == ["draftset recipe: the run stopped early"]


def test_a_recipe_that_an_edit_broke_is_still_told_of(cli_project, webhook):
    from draftset.flows.forms import regenerate

    cli_project.set(samplng={})
    state = asyncio.run(regenerate(str(cli_project.recipe), return_state=True))
    assert state.is_failed() and "samplng" in webhook.heard[0]["body"]


def test_a_missing_notification_block_is_found_before_any_request(cli_project, scripted):
    server = scripted()
    cli_project.prompts("chat", 3)
    cli_project.set(server={"urls": [server.url]}, notify="slack-webhook/nobody")
    result = cli_project.run()
    assert (result.status, server.requests()) == (2, [])
    assert "slack-webhook/nobody" in result.err


def test_a_webhook_that_fails_hides_neither_the_cause_nor_shows_its_token(cli_project, scripted):
    with closing(Webhook(status=500)) as broken:
        cli_project.prompts("chat", 3)
        cli_project.set(
            server={"urls": [scripted(reasoning_parser=None).url]}, notify=broken.save_block()
        )
        result = command("run", cli_project.recipe)
    assert "could not send" in result.text and "Reasoning probe failed" in result.text
    assert broken.token not in result.text


def test_the_forms_refresh_takes_the_place_of_the_recipes(cli_project, scripted):
    from draftset.flows.forms import regenerate

    server = scripted(vary=True)
    cli_project.prompts("chat", 10)
    cli_project.set(server={"urls": [server.url]}, refresh="20%")
    asyncio.run(cli_project.generate())
    for refresh, calls in (("", 2), ("50%", 5)):
        server.forget()
        state = asyncio.run(regenerate(str(cli_project.recipe), refresh, return_state=True))
        asked = [each for each in server.requests() if "chat question" in each["user"]]
        assert (state.is_completed(), len(asked)) == (True, calls)
