"""One budget shared by several datasets, and what is said when the release cannot hold the mix."""

import itertools
import logging
import re
from collections import Counter
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from draftset.errors import InputError
from draftset.flows.pilot import pilot
from draftset.flows.regenerate import regenerate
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
    print(summary.text)
