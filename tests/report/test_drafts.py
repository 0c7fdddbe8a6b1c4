"""A release's acceptance figures, when the draft changed between runs."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from draftset.gates.acceptance import AcceptanceTally
from draftset.report import tables
from draftset.report.diff import diff


async def two_nights(project, first, second):
    releases = []
    for server, limit in (first, 45), (second, 50):
        project.set(server={"urls": [server.url]}).prompts("chat", 50, limit=limit)
        await project.run_flow()
        releases.append(project.release())
    return releases


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"draft": "/drafts/v2"}, ["v2 (EAGLE3)", "v1 (EAGLE3)"]),
        ({}, ["v1 (EAGLE3)", "v1 (EAGLE3)"]),  # copied over the old one
        ({"dialect": "vllm"}, ["", "v1 (EAGLE3)"]),
    ],
)
async def test_a_better_draft_is_not_blended_with_the_one_before(
    project, scripted, settings, names
):
    usual = {"draft": "/drafts/v1", "reply_tokens": 200}
    old, new = await two_nights(
        project, scripted(speculative=2.5, **usual), scripted(speculative=3.4, **usual | settings)
    )
    drafts = tables.drafts(new.manifest.datasets["chat"])
    assert [each[0].draft for each in drafts] == names
    assert list(map(tables.pooled, drafts)) == pytest.approx([3.4, 2.5], abs=0.02)
    page = (Path(new.folder.url) / "report.html").read_text()
    assert re.findall(r'"All"><b>([\d.]+)', page) == ["3.39", "2.50"]
    assert re.search(r"acceptance +2.50 -> 3.39", diff(old.manifest, new.manifest))


def nights(lengths, replies, seed):
    """Replies of heavy-tailed lengths, whose prompts differ in how well they are drafted."""
    random, tally = np.random.default_rng(seed), AcceptanceTally()
    for night, length in enumerate(lengths, 1):
        for steps in 1 + random.lognormal(4, 1.2, replies).astype(int):
            tokens = steps + random.binomial(4 * steps, random.normal((length - 1) / 4, 0.08))
            counts = {"prompt_tokens": 9, "output_tokens": int(tokens), "verify_steps": int(steps)}
            tally.add(SimpleNamespace(round=night * 86400, draft="", **counts))
    return sorted({figure.since.timestamp() // 86400 for figure in tally.figures()})


def test_one_draft_stays_one_row_over_sixty_nights():
    assert all(nights([2.8] * 60, 20, seed) == [1] for seed in range(20))


def test_each_new_draft_is_found_though_no_single_night_shows_it():
    found = nights([2.5] * 20 + [2.7] * 20 + [3.0] * 20, 20, seed=0)
    assert found == pytest.approx([1, 21, 41], abs=2)
