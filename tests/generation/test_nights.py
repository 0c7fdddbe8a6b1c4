"""What a night does first, and what it publishes when it is cut short."""

import pytest

from draftset.clock import Clock
from draftset.flows.regenerate import regenerate
from draftset.pipeline.conductor import Conductor
from tests.generation.waiting import hangs, with_deadline
from tests.ledger.talking import answer, row, user

pytestmark = pytest.mark.slow


@pytest.fixture
def server(scripted, project):
    server = scripted(slots=8)
    project.set(server={"urls": [server.url]}).clock = Clock(tick=0.05)
    return server


def asked(server):
    return [each["user"] for each in server.requests() if "question" in each["user"]]


async def night(project, **order):
    run = project.open(**order)
    return await run.perform(regenerate, Conductor(run.brake))


async def test_every_datasets_new_prompts_go_before_any_refresh(project, server):
    for name in "ab":
        project.prompts(name, 40)
    await project.generate()
    project.set(server={"concurrency": 2}).prompts("b", 50)
    server.forget()
    await project.generate(refresh=1)
    new = {f"b question {n}" for n in range(40, 50)}
    assert len(asked(server)) == 90 and new <= set(asked(server)[:14])


async def test_a_refreshed_conversation_stands_in_only_once_it_is_whole_and_sound(project, server):
    server.set(vary=True)
    project.set(gates={"empty_reasoning": "100%"})
    project.prompts("a", [{"turns": ["question one", "question two", "question three"]}])
    await project.run_flow()
    first = project.rows()
    server.rule("two", skip_reasoning=True, times=1)
    await project.run_flow(refresh=1)
    assert project.rows() == first
    server.rule("three", fault="hang", times=1)
    summary = await with_deadline(
        project, night(project, refresh=1), lambda: hangs(server, "three")
    )
    assert "Stopped at the deadline" in summary.text and not summary.alert
    assert project.publish() and project.rows() == first
    server.forget()
    await project.run_flow()
    assert asked(server) == ["question three"]
    assert len(project.rows()) == 3 and not any(each in first for each in project.rows())


async def test_a_cut_refresh_stands_in_only_if_it_costs_no_turn(project, server):
    server.set(vary=True)
    project.set(sampling={"max_tokens": 200})
    project.prompts("a", [{"turns": ["question one", "question two"]}])
    await project.run_flow()
    first = project.rows()
    server.rule("one", reply_tokens=400, times=1)
    await project.run_flow(refresh=1)
    assert project.rows() == first
    server.rule("two", reply_tokens=400, times=1)
    await project.run_flow(refresh=1)
    assert len(project.rows()) == 2 and not any(each in first for each in project.rows())


async def test_the_third_night_in_a_row_without_a_release_alerts(project, server):
    server.rule("question 0", fault="hang")
    project.prompts("a", 3)
    alerts = []
    for _ in range(3):
        server.forget()
        summary = await with_deadline(project, night(project), lambda: hangs(server, "question 0"))
        alerts.append(summary.alert)
    assert [bool(each) for each in alerts] == [False, False, True]
    assert "no release for 3 runs" in alerts[-1]
    server.clear_rules()
    await project.run_flow()
    assert project.live_run.state.runs_without_release == 0


async def test_recorded_turns_run_side_by_side_and_a_reject_costs_one_row(project, server):
    trace = [each for n in range(6) for each in (user(f"question {n}"), answer("recorded"))]
    project.set(gates={"empty_reasoning": "100%"}).prompts("a", [row(*trace)], history="recorded")
    server.set(ms_per_token=10)
    server.rule("question 1", skip_reasoning=True)
    await project.run_flow()
    assert sorted(each["turn"] for each in project.rows()) == [0, 2, 3, 4, 5]
    requests = [each for each in server.requests() if "question" in each["user"]]
    assert max(each["started"] for each in requests) < min(each["ended"] for each in requests)
