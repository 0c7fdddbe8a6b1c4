"""A dataset with variants, through the real flow."""

import asyncio
import json
from collections import Counter

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.gates.account import Account
from draftset.ledger.variants import ShareHistory
from tests.exports.reading import lines
from tests.generation.test_steering import until
from tests.ledger.talking import supervised, text_of
from tests.ledger.test_variants import COOL, GERMAN, INSTANT, PLAIN, split
from tests.pipeline.test_shrink import quick_releases  # noqa: F401
from tests.prompts.logs import payload
from tests.prompts.rows import say
from tests.rig.project import Project, block_on, command
from tests.rig.scripted import Scripted

pytestmark = pytest.mark.slow

USUAL = {"reasoning_parser": "kimi_k2", "reply_tokens": 12, "ms_per_token": 0, "speculative": 0}
USUAL |= {"context": 32768}


@pytest.fixture(scope="module")
def one_server():
    with Scripted() as server:
        yield server


@pytest.fixture
def server(one_server, project):
    one_server.set(**USUAL)
    one_server.clear_rules()
    one_server.forget()
    project.set(server={"urls": [one_server.url]})
    return one_server


def asked(server):
    """Since the last look."""
    requests = [each for each in server.requests() if " question " in each["user"]]
    server.forget()
    return requests


def dealt(project):
    return {w.conversation.digest: w.variant.name for (w,) in project.ledgers()["a"].walks()}


async def test_each_variant_is_asked_its_own_way_and_named_wherever_its_rows_go(
    project, server, tmp_path
):
    server.set(speculative=2.5)
    project.prompts("a", [{"turns": [f"a question {n}", "a question more"]} for n in range(40)])
    short = {"name": "short", "sampling": {"temperature": 0.2, "max_tokens": 150}}
    split(project, (25, PLAIN), (25, INSTANT), (25, short), (25, GERMAN))
    summary = await project.run_flow()

    sent = {tuple(each["prompt_ids"]): each["params"] for each in asked(server)}
    ways = set()
    for row in project.rows():
        text, reply = text_of(project, row["input_ids"]), supervised(row)[-1]
        params = sent[tuple(row["input_ids"][: -len(reply)])]
        thinks = "</think>" in text_of(project, reply)
        sampled = params["temperature"], params["max_new_tokens"]
        ways.add((row["variant"], thinks, *sampled, text.count("\n\nReply in German.")))
    assert ways == {
        ("plain", True, 1, 200, 0),
        ("thinking=false", False, 0.6, 200, 0),
        ("short", True, 0.2, 150, 0),
        ("Reply in German.", True, 1, 200, 1),
    }

    account, rows = project.release().manifest.datasets["a"], project.rows()
    assert account.kept == 40 and not account.replies.rejected
    assert {n: e.rows for n, e in account.variants.items()} == Counter(r["variant"] for r in rows)
    assert account.variants["Reply in German."].sampling["instruction"] == "Reply in German."
    assert f"a, variant 'short': {account.variants['short'].kept} conversations" in summary
    for replies in account.replies, account.variants["short"].replies:
        ((draft, since),) = {(each.draft, each.since) for each in replies.acceptance}
        assert "eagle3-draft" in draft and since.year > 2000
    assert "a [thinking=false] " in command("show", project.output, "--last", 80).out

    split(project, (25, PLAIN), (25, INSTANT), (25, short | {"name": "brief"}), (25, GERMAN))
    account = project.publish().manifest.datasets["a"]
    kept = {name: each.kept for name, each in account.variants.items()}
    result = command("export", project.output, "--format", "messages", "--to", tmp_path / "text")
    assert result.status == 0, result.text
    exported = lines(tmp_path / "text" / "messages.jsonl")
    assert Counter(each["variant"] for each in exported) == kept and kept["brief"]
    for each in exported:
        has_instruction = each["messages"][0]["content"].endswith("Reply in German.")
        assert has_instruction == (each["variant"] == "Reply in German.")


async def test_a_change_of_variants_pays_only_for_the_conversations_that_must_move(project, server):
    async def moves(*shares):
        before = dealt(project)
        assert await split(project, *shares).generate() == {}
        moved = [(before[each], now) for each, now in dealt(project).items() if before[each] != now]
        return Counter(moved), len(asked(server))

    instant, cool = "thinking=false", "temperature=0.2"
    project.prompts("a", 100)
    await project.generate()
    assert len(asked(server)) == 100

    moved, paid = await moves((60, PLAIN), (20, INSTANT), (20, COOL))
    assert paid == 100 - moved["", "plain"] and 25 < paid < 55
    assert await moves((20, COOL), (60, PLAIN), (20, INSTANT)) == ({}, 0)

    history = ShareHistory.read(project.store)
    split(project, (5, PLAIN), (5, INSTANT), (90, COOL)).plans()  # a dry run decides nothing
    assert ShareHistory.read(project.store) == history
    split(project, (60, PLAIN), (20, INSTANT), (20, COOL))
    moved, paid = await moves((60, PLAIN), (30, INSTANT), (10, COOL))
    assert moved == {(cool, instant): paid}

    moved, paid = await moves((40, PLAIN), (30, INSTANT), (10, COOL), (20, GERMAN))
    assert moved == {("plain", "Reply in German."): paid}
    moved, paid = await moves((60, PLAIN), (20, INSTANT), (20, COOL))
    assert moved and not paid

    project.set(datasets={"b": project.settings["datasets"]["a"], "a": None})
    assert project.plans()["b"].to_generate == 0


def test_compaction_and_merging_keep_what_three_variants_stand_on(project, server, tmp_path):
    project.prompts("a", 60)
    block_on(split(project, (80, PLAIN), (10, INSTANT), (10, COOL)).generate())
    block_on(split(project, (20, PLAIN), (40, INSTANT), (40, COOL)).generate())
    stored = len(asked(server))

    fresh = Project(tmp_path / "fresh").set(datasets=project.settings["datasets"])
    assert dealt(fresh) != dealt(project)
    assert "reuses 60 and generates 0" in command("merge", fresh.recipe, project.output).text
    assert dealt(fresh) == dealt(project)

    result = command("compact", project.recipe, "--drop-unused")
    assert f"Removing {stored - 60} unused replies" in result.text
    assert project.plans()["a"].to_generate == 0


async def test_a_broken_small_variant_cannot_hide_in_a_sound_dataset(project, server):
    server.rule("Reply in German.", skip_reasoning=True)
    project.set(gates={"empty_reasoning": "20%"}).prompts("a", 100)
    with pytest.raises(DraftsetError, match=r"empty_reasoning gate in its variant 'Reply in Ger"):
        await split(project, (90, PLAIN), (10, GERMAN)).run_flow()
    (gate,) = (each for each in project.accounts()["a"].gates if not each.passed)
    assert gate.share < gate.limit and project.releases() == []
    assert project.plans()["a"].doomed_gates == ["empty_reasoning"]

    server.clear_rules()
    server.forget()
    await project.run_flow(only=["a"])
    assert len(asked(server)) == gate.count and len(project.rows()) == 100


async def test_a_log_whose_requests_all_get_one_variant_is_warned_of(project, server):
    opening = [say("user", "An example"), say("assistant", "Its answer")]
    rows = (payload([*opening, say("user", f"Why {n}?")]) for n in range(200))
    (project.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project.set(datasets={"a": {"source": "log.jsonl"}})
    assert "far from their shares" in await split(project, (50, PLAIN), (50, INSTANT)).run_flow()


async def test_a_variant_whose_prompts_are_all_too_long_fails_its_dataset(project, server):
    server.set(context=2100)
    project.prompts("a", 30)
    wordy = {"name": "wordy", "instruction": "why " * 3000}
    with pytest.raises(DraftsetError, match=r"a lost its variant 'wordy'\. Of \d+: too_long"):
        await split(project, (70, PLAIN), (30, wordy)).run_flow()


async def test_the_tripwire_stops_a_broken_variant_that_the_datasets_limit_would_allow(
    project, server
):
    server.rule("Reply in German.", skip_reasoning=True)
    project.set(gates={"empty_reasoning": "25%"}).prompts("a", 1500)
    ended = await split(project, (80, PLAIN), (20, GERMAN)).generate()
    assert "in its variant 'Reply in German.'" in str(ended["a"])
    assert len(asked(server)) < 750


async def test_one_thinking_variant_makes_the_probes_ask_for_a_parser(project, server):
    server.set(reasoning_parser=None)
    project.set(sampling={"thinking": False}).prompts("a", 4)
    with pytest.raises(DraftsetError, match="no reasoning parser"):
        await split(project, (95, PLAIN), (5, {"sampling": {"thinking": True}})).generate()
    assert not asked(server)
    project.set(sampling={"thinking": True})
    cool = {"sampling": INSTANT["sampling"] | COOL["sampling"]}
    assert await split(project, (50, INSTANT), (50, cool)).generate() == {}


async def test_a_variants_unfinished_and_cut_replies_go_on_under_its_own_limit(project, server):
    def with_limit(tokens):
        return split(project, (50, PLAIN), (50, GERMAN | {"sampling": {"max_tokens": tokens}}))

    server.set(reply_tokens=400, ms_per_token=2)
    project.set(sampling={"max_tokens": 500}).prompts("a", 6)
    project.clock = Clock(tick=0.05, chunk=0.05, token=0.002)
    run = asyncio.create_task(with_limit(300).generate())
    await until(lambda: sum(each["streamed_tokens"] > 50 for each in server.requests()) >= 6)
    project.live_run.brake.pull(Stopped(StopCause.REQUEST))
    await asyncio.gather(run, return_exceptions=True)
    server.set(ms_per_token=0)
    server.forget()
    await project.generate()
    assert all(each["begun_tokens"] for each in asked(server))

    await with_limit(600).generate()
    gone_on = {("German" in each["user"], each["begun_tokens"]) for each in asked(server)}
    assert gone_on == {(True, 300)}
    project.publish()
    assert [len(ids) for row in project.rows() for ids in supervised(row)] == [400] * 6


async def test_a_source_that_is_listed_again_without_thinking_is_generated_again(project, server):
    source = project.prompts("a", 10)
    await project.set(datasets={"b": {"source": str(source), **INSTANT}}).run_flow()
    rows = [(r["dataset"], "</think>" in text_of(project, *supervised(r))) for r in project.rows()]
    assert Counter(rows) == {("a", True): 10, ("b", False): 10} and len(asked(server)) == 20


def test_no_cached_gate_serves_other_variants_or_an_account_of_another_shape(project, monkeypatch):
    from draftset.tasks import conductor

    def key():
        run = project.open()
        return conductor._gate_key(project.ledgers()["a"], run.model, run.commands)

    class Later(Account):
        more: int = 0

    project.prompts("a", 2)
    keys = [key(), split(project, (50, PLAIN), (50, COOL)) and key()]
    assert key() == keys[-1]
    keys.append(split(project, (50, PLAIN), (50, COOL | {"name": "cool"})) and key())
    monkeypatch.setattr(conductor, "Account", Later)
    assert len({*keys, key()}) == 4
