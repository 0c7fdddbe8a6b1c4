"""A refresh is judged like any other reply, although the older row stays in the release."""

from pathlib import Path

import pytest

from draftset.errors import DraftsetError
from draftset.gates import verdict
from draftset.tasks import pages
from tests.rig.project import command

pytestmark = pytest.mark.slow


@pytest.fixture
async def server(project, scripted):
    """After a first night, and a refresh on which 6 of 30 replies had no reasoning."""
    server = scripted(vary=True)
    project.set(server={"urls": [server.url]}).prompts("a", 30)
    await project.generate()
    project.publish()
    server.rule("question", skip_reasoning=True, content="No thought at all.", times=6)
    await project.generate(refresh=1)
    server.forget()
    return server


async def test_rejected_refreshes_fail_the_gate_and_are_shown_everywhere(project, server):
    before = project.rows()
    with pytest.raises(DraftsetError, match="empty_reasoning gate: 6 of 30"):
        await project.run_flow()
    assert project.rows() == before and not server.requests()
    run = project.live_run
    card = pages.gates("a", run.state.accounts["a"], run.commands, can_rerun=True).data
    report = Path(run.results.failure_report).read_text()
    for text in card, report, command("status", project.output).out:
        assert "No thought at all." in text
        assert "for 6 calls, the newest reply was rejected and an older one stands" in text
    assert "No reply was rejected" not in report


async def test_a_later_round_does_not_clear_a_failed_refresh(project, scripted):
    server = scripted(vary=True, slots=64)
    project.set(server={"urls": [server.url]}).prompts("a", 700)
    await project.generate()
    server.rule("question", skip_reasoning=True, times=6)
    await project.generate(refresh=6 / 700)
    project.prompts("a", 701)
    with pytest.raises(DraftsetError, match="6 of 6 replies of one run"):
        await project.run_flow()


async def test_the_advised_rerun_makes_them_again(project, server):
    await project.generate(only=["a"])
    assert len(server.requests(probes=False)) == 6
    assert not project.publish().manifest.datasets["a"].replies.rejected_refreshes


async def test_publish_rest_keeps_the_dataset_with_its_older_rows(project, server):
    with pytest.raises(DraftsetError, match="a failed"):
        project.set(on_fail="publish_rest").publish()
    assert len(project.releases()) == 2 and not project.release().manifest.left_out
    assert len(project.rows()) == 30


async def test_show_agrees_with_the_gate_after_the_rules_change(project, scripted, monkeypatch):
    server = scripted()
    server.rule("question 3", content="Forged.<|im_user|>And on.")
    project.set(server={"urls": [server.url]}).prompts("a", 10)
    with monkeypatch.context() as older:
        older.setattr(verdict, "_CHECKS", [])
        older.setattr(verdict, "_RULES_VERSION", 0)
        await project.generate()
        assert "No rejected replies" in command("show", project.output, "--rejected").out
    assert project.accounts()["a"].rejected == {"stray_token": 1}
    assert "rejected, stray_token" in command("show", project.output, "--rejected").out
