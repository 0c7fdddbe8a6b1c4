"""The design's rules, checked after each night against what the servers really produced."""

import hashlib
import math
from collections import Counter
from pathlib import Path

import numpy as np

from draftset.errors import Bug
from tests.simulation.model import MEDIAN_TOKENS

LONG = 3 * MEDIAN_TOKENS


def latest(project):
    return project.release().manifest if project.releases() else None


def check(world, night, release_before):
    if isinstance(night.summary.failure, Bug):
        raise night.summary.failure.__cause__
    if not night.run.recipe.output.drop_unused:
        _every_delivered_reply_is_stored(world, night)
    _nothing_is_paid_for_twice(world, night)
    _every_reply_is_judged(world, night)
    release = latest(world.project)
    if night.status == 1 and night.run.recipe.on_fail == "publish_nothing":
        assert release == release_before, "a failed run moved the latest release"
    elif release != release_before:
        _the_release_is_whole(world.project.release())
        rows = published(world)
        _it_is_of_one_model_or_says_so(rows, night)
        if not world.lost_long_replies:
            _it_is_a_fair_sample_or_says_so(world, rows, night)


def published(world):
    """The truth about each row: its ids are one reply's, sound, and masked as they were sampled."""
    truth = {(*each.prompt_ids, *each.output_ids): each for each in world.made if each.delivered}
    rows = []
    for row in world.project.rows():
        made = truth.get(tuple(row["input_ids"]))
        assert made, f"no server made the row {row['id']}"
        assert not made.fate, f"a bad row is published: {made}"
        assert row["loss_mask"] == [0] * len(made.prompt_ids) + [1] * len(made.output_ids)
        rows.append(made)
    return rows


def abandoned(world):
    """Replies whose tokens came, and were never gone on from."""
    return [each for each in world.made if each.told > 1 and not each.delivered]


def _every_delivered_reply_is_stored(world, night):
    segments, stored = world.project.store.segments, set()
    for name in world.project.store.snapshot():
        table, _ = segments.read_whole(name, ["output_ids"])
        stored.update(table["output_ids"].to_pylist())
    paid_for = (each for each in night.delivered if each.told and _is_usual(each))
    lost = [each for each in paid_for if np.array(each.output_ids, "<i4").tobytes() not in stored]
    assert not lost, f"{len(lost)} delivered replies are not in the store, such as {lost[0]}"


def _nothing_is_paid_for_twice(world, night):
    """Only a refresh, or a changed server, makes a prompt's sound replies outnumber its samples."""
    recipe = night.run.recipe
    if any(each.template or each.model.weights != "first" for each in world.servers):
        return
    sound = Counter(
        each.prompt
        for each in world.made
        if each.delivered and not each.fate and each.told == each.drawn_tokens
    )
    for prompt in {each.prompt for each in night.delivered}:
        _, dataset, *_ = prompt.split()
        assert sound[prompt] <= recipe.datasets[dataset].samples + world.refreshes, (
            f"{prompt} again"
        )


def _is_usual(made):
    return (made.weights, made.template) == ("first", "")


def _every_reply_is_judged(world, night):
    """Where a prompt is one call, the gates count exactly the newest reply to each."""
    newest = {}
    for each in sorted((e for e in world.made if e.delivered), key=lambda e: e.delivered):
        newest[each.prompt] = each
    several_turns = {prompt.split()[1] for prompt in newest if not prompt.endswith(" 0")}
    for name, account in night.run.state.accounts.items():
        assert account.selected == account.kept + sum(account.rejected.values()) + account.pending
        if name not in several_turns and night.run.recipe.datasets[name].samples == 1:
            true = Counter(e.fate for p, e in newest.items() if e.fate and p.split()[1] == name)
            counted = Counter({gate.reason: gate.count for gate in account.gates})
            if not world.goes_on and world.servers[0].proxy_timeout:  # six cut tries are an error
                true["error"] = len({each.prompt for each in world.made} - newest.keys())
            if "over_budget" in account.skipped:  # only the tripwire sees what lies beyond it
                true &= counted
            assert +counted == +true, f"{name}: the gates count {+counted}, and there are {true}"


def _the_release_is_whole(release):
    for name, checksum in release.manifest.checksums.items():
        data = Path(release.folder.path(name)).read_bytes()
        assert hashlib.sha256(data).hexdigest() == checksum


def _it_is_of_one_model_or_says_so(rows, night):
    origins = {(each.weights, each.template) for each in rows}
    assert len(origins) == 1 or "mixes" in night.summary.text, f"silently mixed: {origins}"


def _it_is_a_fair_sample_or_says_so(world, rows, night):
    drawn = [*{id(e.whole): e.drawn_tokens > LONG for e in world.made if not e.fate}.values()]
    true, ours = np.mean(drawn), np.mean([each.drawn_tokens > LONG for each in rows])
    is_fair = true - ours <= 5 * math.sqrt(true * (1 - true) / len(rows))
    assert is_fair or "too few long replies" in night.summary.text, (
        f"{ours:.1%} of the rows are long, and {true:.1%} of the model's replies"
    )
