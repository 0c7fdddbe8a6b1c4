import asyncio
from contextlib import closing

import pytest

from tests.rig.processes import answers
from tests.rig.project import wait_for

pytestmark = pytest.mark.slow


def check(project):
    from draftset.flows import forms

    return asyncio.run(forms.check(str(project.recipe), return_state=True))


def test_a_service_that_lost_a_parser_is_caught(cli_project, scripted, webhook):
    server = scripted()
    cli_project.set(server={"urls": [server.url]})
    assert check(cli_project).is_completed() and webhook.heard == []

    server.set(tool_call_parser=None)
    assert check(cli_project).is_failed()
    assert webhook.subjects == ["draftset recipe: a server failed its check"]
    assert "--tool-call-parser kimi_k2" in webhook.heard[0]["body"]


def test_a_check_starts_no_server_and_leaves_a_live_tunnel_alone(gpu_box, cli_project, launched):
    cli_project.set(server={"ssh": gpu_box.host})
    assert "nothing to check" in check(cli_project).message and not launched.is_up

    with closing(cli_project.open(action="check").launch.site) as site:
        health = f"{site.add(*site.places).url}/health"
        wait_for(lambda: answers(health))
        assert "passed the probes" in check(cli_project).message
        assert answers(health) and site.down()


def test_a_host_that_cannot_be_reached_fails_the_check(gpu_box, cli_project, launched):
    cli_project.set(server={"ssh": [gpu_box.host, "jump.example"]})
    gpu_box.link.cut()
    state = check(cli_project)
    assert state.is_failed() and f"Could not reach {gpu_box.host}" in state.message
