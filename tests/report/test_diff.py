import re

import pytest

from draftset.errors import InputError
from draftset.report.diff import diff, last_two
from draftset.storage import Folder
from tests.exports.releases import manifest
from tests.report.accounts import account, part, variant


def blocks(old, new):
    """The lines under each heading, with single spaces."""
    split = [re.sub(" +", " ", block).split("\n ") for block in diff(old, new).split("\n\n")]
    return {heading: lines for heading, *lines in split}


def test_a_diff_shows_rows_mix_lengths_and_reasoning_share():
    grown = {"kept": 200, "supervised_tokens": 120_000, "reasoning_tokens": 60_000}
    old = manifest({"chat": account(), "code": account()})
    new = manifest({"chat": account(grown, rows=200, rows_digest="1"), "code": account()}, "r2")
    found = blocks(old, new)
    assert "rows 200 -> 300 +100" in found["All datasets"]
    assert {
        "supervised tokens 40,000 -> 120,000 +80,000",
        "share of the mix 50.0% -> 75.0% +25.0 points",
        "mean reply length 400 -> 600 +200",
        "reasoning share 75.0% -> 50.0% -25.0 points",
    } < set(found["chat: changed"])
    assert found["code: the same rows"] == ["share of the mix 50.0% -> 25.0% -25.0 points"]


def test_a_diff_names_a_changed_budget_and_a_variants_share():
    old, new = (manifest({"chat": account(variants={"cold": variant(s)})}) for s in (0.5, 0.3))
    new.mix = {"chat": part(900, 900, 1, 1)}
    assert blocks(old, new)["Settings"] == [
        "datasets.chat.variants.cold.share: 0.5 -> 0.3",
        "datasets.chat.token_budget: unset -> 900",
    ]


def test_a_diff_names_each_setting_that_changed_and_no_other():
    hotter = account(sampling={"temperature": 0.6, "top_p": 0.95, "top_k": 20})
    old, new = manifest({"chat": account()}), manifest({"chat": hotter}, "r2", {"version": "2"})
    assert blocks(old, new)["Settings"] == [
        "model.version: '1' -> '2'",
        "datasets.chat.sampling.temperature: 1.0 -> 0.6",
        "datasets.chat.sampling.top_k: unset -> 20",
    ]


def test_datasets_that_came_and_went_are_told_from_one_that_failed():
    old = manifest({"gone": account(), "bad": account()})
    new = manifest({"fresh": account()}, "r2", left_out={"bad": "a gate failed\n  Rerun it."})
    found = blocks(old, new)
    assert "rows - -> 100" in found["fresh: added"]
    assert "rows 100 -> -" in found["gone: removed"]
    assert "bad: left out (a gate failed)" in found
    assert "Settings: the same" in found


def output_with(path, latest, names):
    output = Folder(path)
    for name in names:
        data = manifest({"chat": account()}, name, day=int(name)).model_dump_json().encode()
        output.write(f"releases/{name}/manifest.json", data)
    output.write("releases/3/data/train-00000.parquet", b"")
    output.write("latest.json", f'{{"release": "{latest}"}}'.encode())
    return output


def test_one_output_means_its_latest_release_and_the_one_before(tmp_path):
    pair = last_two(output_with(tmp_path, "4", ["1", "2", "4", "5"]))
    assert [release.manifest.release for release in pair] == ["2", "4"]


def test_one_release_alone_cannot_be_compared(tmp_path):
    with pytest.raises(InputError, match="no release before its latest"):
        last_two(output_with(tmp_path, "4", ["4"]))
