"""A release that would be smaller than the one before it, night after night."""

import asyncio
import itertools
import json
import time
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.flows.alerts import Alerts
from draftset.flows.pilot import pilot
from draftset.flows.regenerate import regenerate
from draftset.gates.limits import limits_of
from draftset.pipeline import release_files
from draftset.pipeline.conductor import Conductor
from draftset.recipe.gates import GateSettings
from draftset.release import releases
from draftset.tasks import pages
from tests.rig.permissions import forbid_listing
from tests.rig.project import block_on
from tests.rig.releases import fill_store, some_reply

GATE = {"shrink": "20%"}


@pytest.fixture(autouse=True)
def quick_releases(monkeypatch):
    """Each would wait for a second of its own to be named after, and draw its report's charts."""
    seconds = (datetime(2030, 1, 1) + timedelta(seconds=n) for n in itertools.count())
    monkeypatch.setattr(releases, "datetime", SimpleNamespace(now=lambda zone: next(seconds)))
    monkeypatch.setattr(release_files, "release_report", lambda *_: "")


@pytest.fixture
def good(project):
    """The release of a first night, with 40 rows of `a` and 10 of `b`."""
    project.set(output={"keep_releases": 1}).prompts("a", 40)
    project.prompts("b", 10)
    fill_store(project)
    return project.publish().manifest.release


def night(project, flow=regenerate, **order):
    """Every reply is stored, so it needs no server."""
    run = project.open(**order)
    return block_on(run.perform(flow, Conductor(run.brake)))


def latest(project):
    return project.release().manifest.release


def tear(project):
    source = project.folder / "a.jsonl"
    source.write_bytes(source.read_bytes()[:200])


def test_a_torn_source_fails_every_night_and_leaves_the_release_and_its_export(project, good):
    project.set(output={"exports": [{"format": "raw", "to": "trainer"}]}).publish()
    export = project.folder / "trainer/a/raw_responses.jsonl"
    exported = export.read_bytes()
    tear(project)
    for on_fail in "publish_nothing", "publish_rest":  # the second reads the prepared prompts
        summary = night(project.set(on_fail=on_fail))
        assert summary.failure.exit_status == 1
        assert "a.jsonl ends in the middle of row 8. It had 40 rows." in summary.text
    assert (project.releases(), export.read_bytes()) == ([good], exported)
    project.prompts("a", 40)
    assert night(project).outcome.startswith("Nothing new")


def test_a_folder_that_cannot_be_listed_any_more_fails_the_run(project, good, monkeypatch):
    more = project.folder / "d/more"
    more.mkdir(parents=True)
    (project.folder / "a.jsonl").rename(more / "a.jsonl")
    project.prompts("a", 2).rename(more.parent / "a.jsonl")
    good = project.set(datasets={"a": {"source": "d"}}).publish().manifest.release
    forbid_listing(monkeypatch, more)
    assert f"Cannot list {more}: permission denied." in str(night(project).failure)
    assert latest(project) == good
    assert "Any files in it are left out of a" in night(project, allow_shrink=True).text


@pytest.mark.parametrize("order", [{}, {"only": ["b"]}, {"action": "publish", "partial": True}])
def test_damage_is_found_before_any_server_whatever_is_asked(project, good, order):
    tear(project)
    project.prompts("b", 20)
    summary = night(project, **order)
    assert "looks damaged" in str(summary.failure) and not summary.datasets


def test_a_dry_run_fails_as_the_run_would_and_a_pilot_only_says_so(project, good, caplog):
    tear(project)
    with pytest.raises(DraftsetError, match="looks damaged"):
        project.plans()
    assert night(project, pilot, pilot=2).failure is None
    assert "The full run would fail: The source of a looks damaged" in caplog.text


def test_an_output_with_no_baselines_is_compared_with_its_manifest(project, good):
    Path(project.output, "store/baselines.json").unlink()
    source = project.folder / "a.jsonl"
    source.write_bytes(source.read_bytes()[:-50])
    assert "ends in the middle of a row" in str(night(project).failure)
    project.prompts("a", 40, limit=10)
    assert night(project.set(gates=GATE)).has_shrunk and good in project.releases()


async def test_a_large_drop_is_published_with_a_warning_and_one_notification(project, good):
    heard = []

    async def notify(body, subject):
        heard.append((subject, body))

    project.prompts("a", 10)
    summaries = [await asyncio.to_thread(night, project) for _ in range(2)]
    alerts = Alerts(project.open().order, None)
    alerts._block = SimpleNamespace(notify=notify)
    for summary in summaries:
        alerts.send_ending(summary)
    await alerts.sent()
    ((subject, body),) = heard
    warning = "The source of a shrank from 40 to 10 conversations"
    assert subject.endswith("the release shrank") and warning in body
    assert warning in pages.summary(summaries[0]).data
    assert f"Release {good} has more of a" in summaries[1].text
    assert len(project.rows()) == 20


def test_bad_nights_hold_the_last_good_release_alone_until_the_source_is_back(project, good):
    for rows in 20, 19, 8, 9:
        project.prompts("a", rows)
        assert night(project).failure is None
        assert project.releases() == [good, latest(project)]
    project.prompts("a", 38)
    assert not night(project).has_shrunk
    assert project.releases() == [latest(project)]


def test_a_hold_ends_after_thirty_days(project, good):
    project.prompts("a", 10)
    for days, is_held in (0, True), (29, True), (31, False):
        project.clock = Clock(now=lambda days=days: time.time() + days * 86400)
        project.publish()
        assert (good in project.releases()) == is_held


@pytest.mark.parametrize(("limit", "slide"), [("20%", [36, 33, 30]), ("50%", [28, 21, 16])])
def test_a_slow_slide_adds_up(project, good, limit, slide):
    project.set(gates={"shrink": limit})
    failures = []
    for rows in slide:
        project.prompts("a", rows)
        failures.append(night(project).failure)
    assert failures[:2] == [None, None]
    assert f"shrank from 40 to {slide[-1]}" in str(failures[2])


def test_the_gate_fails_a_smaller_source_until_it_is_allowed_once(project, good):
    project.set(gates=GATE).prompts("a", 10)
    for _ in range(2):
        assert "draftset run RECIPE --allow-shrink" in str(night(project).failure)
    assert latest(project) == good
    assert night(project, allow_shrink=True).failure is None
    assert night(project).failure is None and good in project.releases()


def test_a_small_loss_that_was_allowed_once_stays_allowed(project, good):
    project.set(gates={"shrink": "5%"}).prompts("a", 34)
    assert night(project).has_failed
    assert not night(project, allow_shrink=True).has_failed
    assert not night(project).has_failed


def test_a_lower_limit_passes_the_gate_with_a_warning(project, good):
    project.set(gates=GATE)
    for key, value in ("limit", 20), ("token_budget", 100):
        summary = night(project.set(datasets={"a": {key: value}}))
        assert summary.failure is None and f"The recipe lowered `{key}`" in summary.text
    assert project.releases() == [good, latest(project)]


def test_a_removed_dataset_is_a_drop_and_a_renamed_one_is_not(project, good):
    project.set(gates=GATE, datasets={"b": None, "c": "b.jsonl"})
    assert (summary := night(project)).failure is None and not summary.has_shrunk
    whole = latest(project)
    assert "c is no longer a dataset" in str(night(project.set(datasets={"c": None})).failure)
    assert night(project, allow_shrink=True).has_shrunk
    project.prompts("a", 39)
    assert night(project).failure is None
    assert project.releases() == [whole, latest(project)]


def test_rows_lost_to_rejects_fail_the_gate_too(project, good):
    def mostly_thoughtless(conversation, turn):
        is_sound = conversation.messages[0]["content"].endswith(("0", "1"))
        return some_reply(conversation, turn) if is_sound else "</think>Yes."

    project.set(model={"version": "2"}, gates=GATE | {"empty_reasoning": "100%"})
    fill_store(project, mostly_thoughtless)
    assert "a shrank from 40 to 8 rows" in str(night(project).failure)
    assert latest(project) == good


def test_publish_rest_leaves_out_a_dataset_that_fails_the_gate_and_holds_its_release(project, good):
    project.set(gates=GATE, on_fail="publish_rest").prompts("a", ["new", "and newer"])
    for rows in 10, 9:
        project.prompts("b", rows)
        assert "`gates.shrink` allows 20%" in str(night(project).failure)
        assert list(project.release().manifest.left_out) == ["a"]
    assert project.releases() == [good, latest(project)]


def test_a_partial_release_passes_the_gate_and_holds_the_whole_one(project, good):
    project.set(gates=GATE, model={"version": "2"})
    fill_store(project, lambda c, turn: "Hm.</think>So." if c.digest < "6" else None)
    assert project.publish(partial=True).manifest.partial
    assert good in project.releases()
    fill_store(project)
    whole = project.publish().manifest.release
    assert project.releases() == [whole]


def test_imports_and_runs_are_not_compared_with_each_other(project, good):
    project.set(gates=GATE)
    old = project.folder / "old.jsonl"
    reply = {"content": "Hm.</think>So.", "finish_reason": "stop"}
    for rows in 1, 2:
        old.write_text("\n".join(json.dumps({"prompt": f"{n}?"} | reply) for n in range(rows)))
        project.publish(action="import", files={"a": str(old)})
    assert len(project.rows()) == 2 and good in project.releases()
    assert night(project).failure is None and latest(project) == good


def test_shrink_is_no_reason_to_reject_a_reply():
    assert "shrink" not in limits_of(GateSettings.model_validate(GATE))
