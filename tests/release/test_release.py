import asyncio
import hashlib
import json
import shutil
from pathlib import Path

import pytest

from draftset.errors import DraftsetError, InputError, StoppedEarly
from draftset.flows.publish import publish
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.publisher import tokenize
from draftset.release import layout, scatter
from tests.rig.releases import fill_store, some_reply

COLUMNS = [
    "id",
    "dataset",
    "sample_id",
    "sample",
    "turn",
    "input_ids",
    "loss_mask",
    "seq_len",
    "finish_reason",
    "exact",
    "variant",
]


@pytest.fixture
def filled(project):
    project.prompts("a", 50)
    project.prompts("b", 50)
    fill_store(project)
    return project


def rows_in(release, split):
    return [row for batch in release.batches(split) for row in batch.to_pylist()]


def b_says(text):
    return lambda c, turn: text if c.messages[0]["content"][0] == "b" else some_reply(c, turn)


def test_a_release_has_the_promised_files_columns_and_checksums(filled):
    release = filled.publish()
    folder = Path(release.folder.url)
    assert json.loads(Path(filled.output, "latest.json").read_text()) == {"release": folder.name}
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert files == {*release.manifest.checksums, "manifest.json"}
    assert {"README.md", "report.html", "data/train-00000.parquet"} < files
    for name, checksum in release.manifest.checksums.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == checksum
    schema = next(release.batches()).schema
    assert schema.names == COLUMNS
    assert [str(schema.field(n).type.value_type) for n in COLUMNS[5:7]] == ["int32", "uint8"]


def test_rows_are_shuffled_across_datasets(filled):
    names = [row["dataset"] for row in rows_in(filled.publish(), "train")]
    assert set(names[:10]) == set(names[-10:]) == {"a", "b"}


def test_the_rows_and_their_order_do_not_depend_on_shards_or_piles(filled, monkeypatch):
    filled.publish()
    in_one_shard = filled.rows()
    shutil.rmtree(Path(filled.output, "releases"))
    monkeypatch.setattr(layout, "_SHARD_TOKENS", 300)
    monkeypatch.setattr(scatter, "_PILE_TOKENS", 1)
    assert len(filled.publish().manifest.checksums) > 15
    assert filled.rows() == in_one_shard


def test_the_same_replies_make_no_second_release(filled):
    first = filled.publish().manifest.release
    filled.prompts("a", [f"a question {n}" for n in reversed(range(50))])
    assert filled.set(gates={"error": 0}).publish().manifest.release == first
    assert filled.releases() == [first]


def test_a_release_that_lost_a_file_is_not_taken_for_whole(filled, monkeypatch):
    first = filled.publish()
    first.folder.remove("data/train-00000.parquet")
    assert filled.publish().manifest.release != first.manifest.release
    assert len(filled.rows()) == 100


def test_validation_goes_by_the_first_question_and_is_stable_as_data_grows(project):
    def turns(count):
        return [{"turns": [f"q{n}", f"and {m}"]} for n in range(count) for m in range(2)]

    def questions(split):
        decode = project.model.tokenizer.decode
        return {decode(row["input_ids"]).split("<|im_end|>")[0] for row in rows_in(release, split)}

    project.set(output={"validation": "30%"}).prompts("a", turns(30))
    fill_store(project)
    release = project.publish()
    held_out = questions("validation")
    assert 3 < len(held_out) < 18
    assert not held_out & questions("train")
    project.prompts("a", turns(40))
    fill_store(project)
    release = project.publish()
    assert held_out <= questions("validation")


def test_token_counts_are_of_supervised_training_tokens(filled, monkeypatch):
    monkeypatch.setattr("draftset.release.scatter._COUNTED_AT_ONCE", 37)
    release = filled.publish()
    expected = {}
    for row in rows_in(release, "train"):
        for token, supervised in zip(row["input_ids"], row["loss_mask"], strict=True):
            if supervised:
                expected[row["dataset"], token] = expected.get((row["dataset"], token), 0) + 1
    counted = release.token_counts().to_pylist()
    assert {(row["dataset"], row["token"]): row["count"] for row in counted} == expected


def test_a_failed_gate_publishes_nothing_and_says_whose_fault_it_is(project):
    project.prompts("a", 10)
    project.prompts("b", 10)
    fill_store(project, b_says("</think>Yes."))
    with pytest.raises(
        DraftsetError, match=r"(?s)b failed the empty_reasoning gate.*model is at fault"
    ):
        project.publish()
    assert project.releases() == []
    with pytest.raises(DraftsetError, match="b failed"):
        project.set(on_fail="publish_rest").publish()
    release = project.release()
    assert (list(release.manifest.datasets), list(release.manifest.left_out)) == (["a"], ["b"])
    assert {row["dataset"] for row in project.rows()} == {"a"}


def test_a_gate_that_is_off_still_keeps_its_rejects_out(project):
    project.set(gates={"empty_reasoning": "100%"}).prompts(
        "a", ["a1", *(f"b{n}" for n in range(9))]
    )
    fill_store(project, b_says("</think>Yes."))
    assert project.publish().manifest.datasets["a"].rejected == {"empty_reasoning": 9}
    assert len(project.rows()) == 1


def test_a_dataset_with_no_kept_rows_fails(project):
    project.prompts("a", ["same"])
    project.prompts("b", ["same"])
    fill_store(project)
    with pytest.raises(DraftsetError, match=r"b has no kept rows.*duplicate 1"):
        project.publish()


@pytest.mark.parametrize(("setting", "rows"), [("keep", 10), ("drop", 4), ("50%", None)])
def test_a_recipe_can_keep_drop_or_gate_cut_replies(project, setting, rows):
    project.set(gates={"truncated": setting}).prompts("a", [f"{'ab'[n < 6]}{n}" for n in range(10)])
    fill_store(project, b_says(("Let me think step", "length")))
    if rows is None:
        with pytest.raises(DraftsetError, match="truncated gate: 6 of 10"):
            project.publish()
    else:
        assert project.publish().manifest.datasets["a"].replies.truncated == 6
        assert len(project.rows()) == rows


def test_pending_conversations_are_published_only_as_a_partial_release(project):
    project.prompts("a", [f"{'ab'[n % 2]}{n}" for n in range(10)])
    project.prompts("b", 5)
    fill_store(project, b_says(None))
    with pytest.raises(StoppedEarly, match=r"(?s)a 5, b 5.*--partial"):
        project.publish()
    manifest = project.publish(partial=True).manifest
    assert manifest.partial
    assert (manifest.datasets["a"].pending, list(manifest.left_out)) == (5, ["b"])
    fill_store(project)
    assert not project.publish().manifest.partial


def test_pruning_spares_the_latest_release_and_folders_that_are_not_ours(filled):
    Path(filled.output, "releases/mine").mkdir(parents=True)
    names = [filled.set(datasets={"a": {"limit": n}}).publish().manifest.release for n in (1, 2, 3)]
    assert names == sorted(names)
    filled.set(datasets={"a": {"limit": 1}}, output={"keep_releases": 2})
    assert filled.publish().manifest.release == names[0]
    assert filled.releases() == [names[0], names[2], "mine"]


def test_names_stay_text_in_the_card_and_never_reach_a_path(project):
    name = "../<b>x</b> | $(rm) {0}"
    project.prompts(name, 5)
    fill_store(project)
    release = project.publish()
    assert {row["dataset"] for row in project.rows()} == {name}
    assert r"../\<b\>x\</b\> \| $(rm) {0}" in release.folder.read("README.md").decode()
    assert not [path for path in Path(project.output).rglob("*") if "$(rm)" in path.name]


def test_a_release_of_a_newer_format_is_refused(filled):
    release = filled.publish()
    release.folder.write("manifest.json", b'{"format_version": 2}')
    with pytest.raises(InputError, match=r"format version 2.*Upgrade draftset"):
        filled.release()


def test_replies_sealed_after_gating_stay_out_of_the_release(project):
    project.prompts("a", [f"{'ab'[n % 2]}{n}" for n in range(10)])
    fill_store(project, b_says(None))

    class BesideALiveRun(Conductor):
        async def _box(self, stage, calls):
            if stage is tokenize:
                await asyncio.to_thread(fill_store, project)
            return await super()._box(stage, calls)

    run = project.open(action="publish", partial=True)
    assert asyncio.run(run.perform(publish, BesideALiveRun(run.brake))).failure is None
    assert project.plans()["a"].reused == 10
    assert project.release().manifest.datasets["a"].pending == 5
    assert len(project.rows()) == 5


def test_a_corrected_licence_reaches_the_card(filled):
    filled.set(datasets={"a": {"license": "mit"}}).publish()
    release = filled.set(datasets={"a": {"license": "cc-by-nc-4.0"}}).publish()
    assert b"cc-by-nc-4.0" in release.folder.read("README.md")


def test_a_release_that_lacks_a_dataset_prunes_nothing(filled):
    filled.set(output={"keep_releases": 1}).publish()
    filled.set(datasets={"b": None}).publish()
    assert len(filled.releases()) == 2


def test_a_damaged_pointer_is_named_and_then_mended(filled):
    filled.publish()
    Path(filled.output, "latest.json").write_text("")
    with pytest.raises(InputError, match=r"latest\.json is damaged"):
        filled.release()
    assert filled.publish().manifest.rows
