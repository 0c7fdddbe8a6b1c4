"""Exports of a real release, in the hands of speculators' and SpecForge's own code."""

import json
import math
import os
import subprocess

import numpy as np
import pytest

from tests.exports import documented
from tests.exports.reading import draft_tokens, run
from tests.rig import ROOT, needs

pytestmark = pytest.mark.slow

VOCABULARY = 128


def in_trainers(script, folder, **asked):
    (folder / "asked.json").write_text(json.dumps(asked))
    module = f"tests.exports.in_trainers.{script}"
    settings = {"PYTHONPATH": str(ROOT), "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [needs.environment("trainers"), "-m", module, "asked.json", "seen.json"],
        cwd=folder,
        env=os.environ | settings | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        pytest.fail(done.stderr[-4000:], pytrace=False)
    return json.loads((folder / "seen.json").read_text())


def rows_of(release, split, columns=None):
    return [row for batch in release.batches(split, columns) for row in batch.to_pylist()]


@pytest.fixture(scope="module")
def speculators(real_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculators")
    exported = run(real_release, folder / "export", draft_vocab=VOCABULARY, max_length=500)
    assert "nothing was lost" in exported.summary
    asked = {
        "command": documented.words(exported.command),
        "documented": documented.commands("speculators"),
    }
    return in_trainers("with_speculators", folder, **asked) | {"folder": folder}


@pytest.fixture(scope="module")
def specforge(real_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("specforge")
    exported = run(real_release, folder / "data/specforge", "specforge", draft_vocab=VOCABULARY)
    (snippet,) = documented.blocks("python")
    return in_trainers(
        "with_specforge",
        folder,
        command=documented.words(exported.command),
        documented=documented.commands("specforge"),
        draft_config_snippet=snippet.replace("16000", str(VOCABULARY)),
    )


def test_speculators_reads_our_rows_and_validates_on_our_split(speculators, real_release):
    assert speculators["rows"]["train"] == rows_of(real_release, "train")
    assert speculators["rows"]["val"] == rows_of(real_release, "validation")


def test_our_vocabulary_is_the_one_that_speculators_would_count(speculators):
    ours = [speculators["folder"] / f"export/{name}-{VOCABULARY}.npy" for name in ("d2t", "t2d")]
    assert [np.load(path).tolist() for path in ours] == speculators["vocabulary"]


def test_the_printed_speculators_command_trains_until_the_validation_loss_falls(speculators):
    assert speculators["eagle3"][-1] < 0.7 * speculators["eagle3"][0]


def test_a_trained_checkpoint_gives_back_its_map_and_starts_warm(speculators, real_release):
    folder = speculators["folder"]
    run(real_release, folder / "again", vocab_from=str(folder / "eagle3/2"))
    assert draft_tokens(folder / "again") == draft_tokens(folder / "export")
    assert speculators["warm"][0] < 1.1 * speculators["eagle3"][-1]


@pytest.mark.parametrize("method", ["dflash", "dspark", "peagle"])
def test_speculators_other_methods_train_on_the_same_export(speculators, method):
    assert 0 < speculators[method][0] < math.inf


def test_speculators_takes_the_documented_commands(speculators):
    assert speculators["documented"] == [True, True]


def test_specforge_plans_the_printed_and_the_documented_command(specforge):
    assert specforge["plans"] == [0, 0]


def test_specforge_reads_every_training_row_whole(specforge, real_release):
    assert specforge["rows"] == rows_of(real_release, "train", ["input_ids", "loss_mask"])


def test_specforges_draft_gets_our_vocabulary(specforge, real_release, tmp_path):
    run(real_release, tmp_path, draft_vocab=VOCABULARY)
    assert specforge["tokens"] == specforge["masked"] == draft_tokens(tmp_path)


def test_specforge_trains_until_the_loss_falls(specforge):
    assert specforge["losses"][-1] < 0.7 * specforge["losses"][0]
