"""One budget shared by several datasets, and what is said when the release cannot hold the mix."""

import itertools
import json
import logging
import re
from collections import Counter
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from draftset.errors import InputError
from draftset.flows.pilot import pilot
from draftset.flows.publish import publish
from draftset.flows.regenerate import regenerate
from draftset.generation.progress import Progress
from draftset.pipeline import release_files
from draftset.pipeline.conductor import Conductor
from draftset.release import releases
from draftset.tasks import pages
from tests.recorded.traffic import chats, lines
from tests.rig.project import block_on
from tests.rig.releases import fill_store, some_reply

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_releases(monkeypatch):
    """Each would wait for a second of its own to be named after, and draw its report's charts."""
    seconds = (datetime(2030, 1, 1) + timedelta(seconds=n) for n in itertools.count())
    monkeypatch.setattr(releases, "datetime", SimpleNamespace(now=lambda zone: next(seconds)))
    monkeypatch.setattr(release_files, "release_report", lambda *_: "")


def night(project, flow=regenerate, **order):
    run = project.open(**order)
    return block_on(run.perform(flow, Conductor(run.brake)))


def unless_recorded(conversation, turn):
    return None if conversation.recorded else some_reply(conversation, turn)


def held(project):
    """By dataset, the tokens under the release's masks."""
    tokens = Counter()
    for row in project.rows():
        tokens[row["dataset"]] += sum(row["loss_mask"])
    return tokens


def assert_holds(project, **shares):
    tokens, mix = held(project), project.release().manifest.mix
    assert {name: each.supervised_tokens for name, each in mix.items()} == tokens
    for name, share in shares.items():
        assert tokens[name] / tokens.total() == pytest.approx(share, abs=0.01)
        assert mix[name].wanted_share == pytest.approx(share) and not mix[name].ran_out


def test_recorded_and_generated_datasets_hold_their_shares(project):
    (project.folder / "log.jsonl").write_text(lines(chats(200)))
    traffic = {"source": "log.jsonl", "replies": "recorded", "share": "20%"}
    project.set(token_budget="8k", datasets={"traffic": traffic})
    halves = [{"share": "50%"}, {"share": "50%", "instruction": "Be brief."}]
    project.prompts("a", 150, share="50%", variants=halves)
    project.prompts("b", 100)
    fill_store(project, unless_recorded)
    summary = night(project)
    assert_holds(project, traffic=0.2, a=0.5, b=0.3)
    assert re.search(r"traffic: \d+\.\d% \(wanted 20.0%\)", summary.text), summary.text
    assert "Warning" not in summary.text


def test_a_mix_of_few_conversations_says_why_it_is_off(project):
    project.set(token_budget=100).prompts("a", 10, share="90%")
    project.prompts("b", 10)
    fill_store(project)
    assert "because conversations are taken whole" in night(project).text


@pytest.mark.parametrize("shares", [True, False], ids=["shares", "budgets of their own"])
def test_a_source_that_runs_out_is_reported_with_the_mix_that_results(project, shares):
    for name, count, share in ("a", 80, 40), ("b", 20, 30), ("c", 10, 30):
        own = {"share": f"{share}%"} if shares else {"token_budget": share * 80}
        project.prompts(name, count, **own)
    fill_store(project.set(token_budget="8k" if shares else None))
    summary, tokens, mix = night(project), held(project), project.release().manifest.mix
    assert [each.ran_out for each in mix.values()] == [False, True, True]
    assert mix["c"].actual_share == tokens["c"] / tokens.total() < 0.15
    assert f"c: {mix['c'].actual_share:.1%} (wanted 30.0%)" in summary.text
    assert f"Warning: c ran out at {tokens['c']:,} of its 2,400 supervised tokens" in summary.text
    page = pages.summary(summary)
    assert "b, c ran out" in page.card and "wanted 30" in page.data

    advice = re.search(r"would hold with (.*)\.$", summary.text, re.MULTILINE)[1]
    if shares:
        project.set(**yaml.safe_load(advice.strip("`")))
    else:
        budgets = re.findall(r"(\w) (\d[\d.k]*)", advice)
        project.set(datasets={name: {"token_budget": budget} for name, budget in budgets})
    assert "ran out" not in night(project).text
    mix = project.release().manifest.mix
    assert all(not e.ran_out and abs(e.actual_share - e.wanted_share) < 0.03 for e in mix.values())


def test_a_budget_that_stays_out_of_reach_still_changes_the_manifest(project):
    project.prompts("a", 5, token_budget=1000, limit=3)
    fill_store(project)
    assert "remove its `limit` and add about" in night(project).text
    night(project.set(datasets={"a": {"token_budget": 2000}}))
    assert project.release().manifest.mix["a"].token_budget == 2000


def test_the_dry_run_warns_of_what_it_can_know(project, caplog):
    caplog.set_level(logging.INFO, "draftset")
    (project.folder / "log.jsonl").write_text(lines(chats(10)))
    traffic = {"source": "log.jsonl", "replies": "recorded"}
    project.set(token_budget="9k", datasets={"traffic": traffic})
    project.prompts("few", 5)
    project.prompts("unknown", 30)
    project.plans()
    assert "traffic will run out at about" in caplog.text
    assert "few will run out before its 3,000 supervised tokens" in caplog.text
    assert "unknown will run out" not in caplog.text


def test_the_pilot_and_then_the_dry_run_foresee_the_mix(project, scripted, caplog):
    caplog.set_level(logging.INFO, "draftset")
    (project.folder / "log.jsonl").write_text(lines(chats(200)))
    traffic = {"source": "log.jsonl", "replies": "recorded"}
    project.set(token_budget="6k", server={"urls": [scripted().url]}, datasets={"traffic": traffic})
    project.prompts("many", 200)
    project.prompts("few", 40)
    foreseen = night(project, pilot, pilot=20).text
    assert "Warning: few will run out at about 960 of its 2,000" in foreseen, foreseen
    assert "add about 44 more prompts, or set `samples: 3`" in foreseen
    assert "few: 19.4% (wanted 33.3%)" in foreseen and foreseen.count("Warning") == 1
    caplog.clear()
    project.plans()
    assert "few: 19.4% (wanted 33.3%)" in caplog.text

    summary = night(project)
    assert "few ran out at 960" in summary.text


@pytest.fixture
def totals(monkeypatch):
    """Every total that a dataset's progress has had. Replicas are sized by it."""
    totals, set_field = [], Progress.__setattr__

    def noting(progress, name, value):
        totals.append(progress.total)
        set_field(progress, name, value)

    monkeypatch.setattr(Progress, "__setattr__", noting)
    return totals


def test_progress_counts_no_more_conversations_than_the_source_has(project, scripted, totals):
    project.set(server={"urls": [scripted().url]}).prompts("a", 60, token_budget="20k")
    assert night(project).failure is None and max(totals) == 60


def test_a_source_that_grew_a_little_does_not_look_like_a_whole_run(project, scripted, totals):
    project.set(server={"urls": [scripted().url], "concurrency": 2})
    project.prompts("a", 600, token_budget="20k")
    fill_store(project)
    project.prompts("a", 660, token_budget="20k")
    generated = night(project).datasets["a"].generated
    assert 30 < generated <= 60 and max(totals) < 1.3 * generated


def test_max_turns_limits_what_a_long_conversation_may_cost(project):
    rows = (json.dumps({"turns": [f"Why {n}?"] * 100}) for n in range(5))
    (project.folder / "a.jsonl").write_text("\n".join(rows))
    project.set(datasets={"a": {"source": "a.jsonl", "max_turns": 2, "token_budget": "1M"}})
    assert project.plans()["a"].most_calls == 10


def test_rounded_shares_leave_a_datasets_own_budget_as_it_is(project):
    project.set(token_budget="3k").prompts("a", 120, share="66%")
    project.prompts("b", 120, token_budget=990)
    fill_store(project)
    assert "ran out" not in night(project).text
    assert project.release().manifest.mix["b"].token_budget == 990


def test_a_stopped_run_counts_what_the_budget_needs_and_not_the_whole_source(project):
    project.prompts("a", 100, token_budget=1000)
    answers = iter(["So.</think>Yes."] * 10)
    fill_store(project, lambda *_: next(answers, None))
    each = project.accounts()["a"].replies.supervised_tokens / 10
    project.set(datasets={"a": {"token_budget": round(20 * each)}})
    assert "still to finish: a 10." in night(project, publish, action="publish").text


def test_other_shares_reuse_what_is_stored_and_pass_the_shrink_gate(project):
    project.set(token_budget="5k", gates={"shrink": "5%"}).prompts("a", 120, share="50%")
    project.prompts("b", 120)
    fill_store(project)
    night(project)
    summary = night(project.set(datasets={"a": {"share": "80%"}}))
    assert summary.failure is None and not summary.alert and "shrank" not in summary.text
    assert_holds(project, a=0.8, b=0.2)
    summary = night(project.set(token_budget="2k"))
    assert summary.failure is None and "The recipe lowered `token_budget`" in summary.text
    assert not any(each.generated for each in summary.datasets.values())


def test_a_source_that_loses_rows_fails_the_shrink_gate_whatever_its_share(project):
    project.set(token_budget="2k", gates={"shrink": "20%"}).prompts("a", 40, share="50%")
    project.prompts("b", 40)
    fill_store(project)
    night(project)
    project.prompts("a", 10, share="40%")
    assert "The source of a shrank from 40 to 10" in str(night(project).failure)


def test_narrowing_is_no_excuse_for_losing_the_rotated_files_of_a_log(project):
    (logs := project.folder / "logs").mkdir()
    (logs / "old.log").write_text(lines(chats(10)))
    traffic = {"source": "logs", "replies": "recorded", "keep_rotated": True}
    night(project.set(gates={"shrink": "20%"}, datasets={"traffic": traffic}))
    (logs / "old.log").unlink()
    (logs / "new.log").write_text(lines(chats(2, start=10)))
    summary = night(project.set(datasets={"traffic": {"max_prompt_tokens": 1000}}))
    assert "shrank from 10 to 2" in str(summary.failure)


def test_one_dataset_is_filled_by_itself_and_a_partial_release_says_what_is_missing(
    project, scripted
):
    project.set(token_budget="2k", server={"urls": [scripted().url]}).prompts("a", 99, share="25%")
    project.prompts("b", 99)
    summary = night(project, only=["a"])
    assert summary.failure.exit_status == 3 and 21 <= summary.datasets["a"].generated <= 23
    mix = project.publish(partial=True).manifest.mix
    assert (mix["a"].actual_share, mix["b"].supervised_tokens, mix["b"].ran_out) == (1, 0, False)
    assert "not filled yet: b has 0 of 1,500" in project.summary
    assert night(project, only=["b"]).failure is None
    assert_holds(project, a=0.25, b=0.75)


@pytest.mark.parametrize(
    ("total", "a", "b", "words"),
    [
        (None, {"share": "50%"}, {}, "nothing to share out"),
        ("1M", {"share": "50%"}, {"share": "40%"}, "add up to 90% (a 50%, b 40%)"),
        ("1M", {"share": "100%"}, {}, "leaves nothing for b"),
        ("1M", {"share": "50%", "token_budget": 5}, {}, "a has both"),
        ("1M", {"share": 0}, {}, "a has a `share` of 0"),
    ],
)
def test_shares_that_cannot_be_met_are_refused(project, total, a, b, words):
    datasets = {"a": {"source": "a.jsonl", **a}, "b": {"source": "b.jsonl", **b}}
    with pytest.raises(InputError, match=re.escape(words)):
        project.set(token_budget=total, datasets=datasets).open()
