"""What decides how much is generated: budgets, refreshes, the tripwire, ceilings and deadlines."""

import asyncio
import shutil
from collections import Counter

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError, StoppedEarly
from draftset.generation.ceiling import set_throttle
from tests.generation.waiting import hangs, until, with_deadline
from tests.rig import TINY_KIMI
from tests.rig.scripted import PROBE_QUESTION

pytestmark = pytest.mark.slow


@pytest.fixture
def server(scripted, project):
    server = scripted(slots=8)
    project.set(server={"urls": [server.url]}).clock = Clock(tick=0.1)
    return server


def asked(server):
    return [each["user"] for each in server.requests() if " question " in each["user"]]


async def test_a_token_budget_takes_the_shortest_prefix_that_fills_it(project, server):
    project.prompts("a", 500, token_budget=1000, samples=2)
    await project.generate()
    account = project.publish().manifest.datasets["a"]
    assert 1000 <= account.replies.supervised_tokens < 1000 + 2 * 24
    assert account.skipped == {"over_budget": 500 - account.kept}
    assert len(asked(server)) <= account.rows + 4
    assert Counter(row["sample"] for row in project.rows()) == {0: account.kept, 1: account.kept}
    assert project.plans()["a"].to_generate == 0
    first = {row["id"] for row in project.rows()}
    await project.set(datasets={"a": {"token_budget": 2000}}).generate()
    assert first < {row["id"] for row in project.publish() and project.rows()}
    assert max(Counter(asked(server)).values()) == 2


async def test_refreshes_go_round_the_oldest_conversations_whole(project, server):
    project.prompts("a", [{"turns": [f"a question {n}", f"next question {n}"]} for n in range(12)])
    await project.generate()
    server.forget()
    for _ in range(3):
        await project.generate(refresh=1 / 3)
    assert len(asked(server)) == len(set(asked(server))) == 24
    assert project.publish().manifest.datasets["a"].rows == 24


async def test_a_parsers_rejects_are_split_again_for_free(project, server):
    project.set(server={"engine": "chat"}).prompts("a", 10)
    server.rule("question", message={"reasoning_content": None})
    await project.generate()
    with pytest.raises(DraftsetError, match="The parser is at fault"):
        project.publish()
    server.forget()
    await project.generate(only=["a"])
    account = project.publish().manifest.datasets["a"]
    assert not server.requests()
    (gate,) = (each for each in account.gates if each.reason == "empty_reasoning")
    assert (account.kept, gate.share, gate.first_attempt_share) == (10, 0, 1)


async def test_a_server_that_loses_its_parser_trips_the_wire_and_fails_its_probe(project, server):
    project.set(server={"engine": "chat"}).prompts("a", 2000)
    server.set(ms_per_token=2)
    run = asyncio.create_task(project.generate())
    await until(lambda: len(asked(server)) > 20)
    server.set(reasoning_parser=None)
    message = str((await run)["a"])
    assert "tripwire" in message
    assert "--reasoning-parser kimi_k2" in message
    assert project.accounts()["a"].rejected["empty_reasoning"] <= 32 + 10


async def test_a_pause_lets_chat_requests_finish_and_going_on_probes_again(project, server):
    project.set(server={"engine": "chat"}).prompts("a", 150)
    server.set(ms_per_token=8)
    run = asyncio.create_task(project.generate())
    await until(lambda: asked(server))
    set_throttle(project.store, 0)
    await until(lambda: project.live_run.state.phase == "paused")
    await until(lambda: not server.stats()["in_flight"])
    before = server.requests()
    assert {each["outcome"] for each in before if " question " in each["user"]} == {"stop"}
    await asyncio.sleep(4 * project.clock.tick)
    assert len(server.requests()) == len(before)
    server.forget()
    server.set(ms_per_token=1)
    set_throttle(project.store, 3)
    assert await run == {}
    assert server.requests()[0]["user"] == PROBE_QUESTION
    spans = [(e["received"], e["ended"]) for e in server.requests() if " question " in e["user"]]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 3
    assert project.accounts()["a"].kept == 150


async def test_the_daytime_ceiling_holds(project, server):
    daytime = {"start": "00:00", "end": "23:59:59.999", "concurrency": 2}
    server.set(ms_per_token=1)
    project.set(schedule={"daytime": daytime}).prompts("a", 20)
    await project.generate()
    ours = [each for each in server.requests() if " question " in each["user"]]
    assert max(sum(a["received"] <= b["received"] < a["ended"] for a in ours) for b in ours) == 2


async def test_a_deadline_saves_the_work_and_the_next_run_goes_on(project, server):
    server.rule("question 7", fault="hang")
    project.prompts("a", 30)
    ended = await with_deadline(
        project, project.generate(), lambda: len(asked(server)) == 30 and hangs(server, "7")
    )
    assert isinstance(ended["a"], StoppedEarly)
    pending = project.accounts()["a"].pending
    assert 1 <= pending < 30
    server.clear_rules()
    server.forget()
    await project.generate()
    assert len(asked(server)) == pending


@pytest.mark.parametrize("dialect", ["1.0.1", "0.5.9"])
async def test_a_prompt_too_long_is_skipped_until_a_larger_context_comes(
    project, scripted, dialect
):
    server = scripted(dialect=dialect, context=300)
    project.set(server={"urls": [server.url]}).prompts("a", ["short", "x y " * 40, "x y " * 200])
    await project.generate()
    account = project.accounts()["a"]
    assert (account.kept, account.skipped) == (2, {"too_long": 1})
    assert project.plans()["a"].to_generate == 0
    server.set(context=3000)
    project.prompts("b", 1)
    await project.generate()
    assert project.accounts()["a"].kept == 3


@pytest.mark.parametrize(
    ("dialect", "engine"),
    [
        ("1.0.1", "native"),
        ("1.0.1", "chat"),
        ("0.5.9", "native"),
        ("vllm", "native"),
        ("vllm", "chat"),
    ],
)
async def test_verify_counts_give_the_acceptance_length(project, scripted, dialect, engine):
    server = scripted(dialect=dialect, speculative=True, drafted_steps=0.2)
    project.set(server={"urls": [server.url], "engine": engine}).prompts("a", 10)
    await project.generate()
    bins = project.accounts()["a"].replies.acceptance
    assert sum(each.replies for each in bins) == 10
    assert all(1 < each.tokens / each.verify_steps < 6 for each in bins)


async def test_old_errors_that_fail_again_do_not_trip_the_wire(project, server):
    project.set(gates={"error": "15%"})
    project.prompts("a", [f"{'fine' if n % 10 else 'bad'} question {n}" for n in range(400)])
    server.rule("bad", status=400)
    assert await project.generate() == {}
    assert await project.generate() == {}
    assert project.publish().manifest.datasets["a"].rejected == {"error": 40}


async def test_a_dataset_that_the_template_mostly_refuses_fails(project, scripted, tmp_path):
    tokenizer = shutil.copytree(TINY_KIMI, tmp_path / "tokenizer")
    template = tokenizer / "chat_template.jinja"
    refusal = "{% if 'bad' in messages[0].content %}{{ raise_exception('No.') }}{% endif %}"
    template.write_text(refusal + template.read_text())
    project.set(
        model={"tokenizer": str(tokenizer)}, server={"urls": [scripted(dialect="0.5.9").url]}
    )
    project.prompts("a", ["fine", "bad 1", "bad 2"])
    await project.generate()
    with pytest.raises(DraftsetError, match=r"(?s)mostly skipped.*No\..*--only a"):
        project.publish()
