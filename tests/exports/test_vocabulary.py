import os
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from draftset.errors import InputError
from draftset.exports import torch_file
from draftset.exports.checkpoint import read_vocabulary
from tests.exports.reading import draft_tokens, run
from tests.exports.releases import release_of, row

TOKENS = [5, 20, 70]
D2T, T2D = np.array([5, 19, 68]), np.isin(np.arange(100), TOKENS)


@pytest.fixture
def release(tmp_path):
    train = [row([90] * 9, [20, 20, 20, 40]), row([90], [30, 50, 50, 50, 50, 60], "code")]
    return release_of(tmp_path / "r", train, [row([1], [80] * 50)])


def test_the_vocabulary_is_the_commonest_supervised_training_tokens(release, tmp_path):
    summary = run(release, tmp_path / "to", draft_vocab=3).summary
    assert draft_tokens(tmp_path / "to") == [20, 30, 50]  # 30 wins the tie with 40 and 60
    assert np.load(tmp_path / "to/d2t-3.npy").dtype == np.int64
    assert np.load(tmp_path / "to/t2d-3.npy").shape == (100,)
    assert "covers 80.00% of the supervised training tokens" in summary
    assert "75.00%  chat\n    83.33%  code" in summary


def test_spare_places_go_to_the_lowest_ids(release, tmp_path):
    run(release, tmp_path / "to", draft_vocab=7)
    assert draft_tokens(tmp_path / "to") == [0, 1, 20, 30, 40, 50, 60]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"exclude": "code"}, [20, 40]),
        ({"max_length": 3}, [30, 50]),
        ({"max_length": 7, "too_long": "drop"}, [30, 50]),
    ],
)
def test_tokens_that_are_not_exported_are_not_counted(release, tmp_path, settings, expected):
    run(release, tmp_path / "to", draft_vocab=2, **settings)
    assert draft_tokens(tmp_path / "to") == expected


def test_specforge_gets_the_vocabulary_that_it_cannot_start_without(tmp_path):
    release = release_of(tmp_path / "r", [row([1], [163_000])], vocab_size=163_840)
    command = run(release, tmp_path / "to", "specforge").command
    maps = torch_file.load(tmp_path / "to/vocab_mapping.pt", ("d2t", "t2d"))
    assert (len(maps["d2t"]), len(maps["t2d"]), maps["t2d"][163_000]) == (32_000, 163_840, True)
    assert "model.vocab_mapping_path=" in command
    assert "draft_model_config" not in command


@pytest.mark.parametrize(
    ("vocab_size", "message"),
    [(None, "config.json could not be read"), (9, "Ask for 9 or fewer"), (20, "holds token 20")],
)
def test_a_vocabulary_that_the_model_cannot_have_is_refused(tmp_path, vocab_size, message):
    release = release_of(tmp_path / "r", [row([1], [20])], vocab_size=vocab_size)
    with pytest.raises(InputError, match=message):
        run(release, tmp_path / "to", draft_vocab=10)


def test_a_checkpoints_map_is_kept_and_its_coverage_reported(release, tmp_path):
    save_file({"d2t": D2T, "t2d": T2D}, tmp_path / "model.safetensors")
    summary = run(release, tmp_path / "to", vocab_from=str(tmp_path)).summary
    assert draft_tokens(tmp_path / "to") == TOKENS
    assert "The checkpoint's vocabulary, 3 of 100 tokens, covers 30.00%" in summary
    assert "75.00%  chat\n     0.00%  code" in summary


def test_a_checkpoint_that_changed_under_its_name_is_read_again(release, tmp_path):
    for d2t in (D2T, D2T + 1):
        np.save(tmp_path / "d2t.npy", d2t)
        run(release, tmp_path / "to", vocab_from=str(tmp_path / "d2t.npy"))
    assert draft_tokens(tmp_path / "to") == [6, 21, 71]


@pytest.mark.parametrize("name", ["", "d2t-3.npy", "t2d-3.npy"])
def test_speculators_pair_of_files_is_found_from_either_or_from_their_folder(tmp_path, name):
    np.save(tmp_path / "d2t-3.npy", D2T)
    np.save(tmp_path / "t2d-3.npy", T2D)
    assert read_vocabulary(str(tmp_path / name), None).ids.tolist() == TOKENS


def test_a_folder_with_two_maps_is_ambiguous(tmp_path):
    np.save(tmp_path / "d2t-3.npy", D2T)
    np.save(tmp_path / "d2t-2.npy", D2T[:2])
    with pytest.raises(InputError, match=r"Name one: d2t-2\.npy, d2t-3\.npy"):
        read_vocabulary(str(tmp_path), 100)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"fc.weight": D2T}, "holds no d2t"),
        ({"d2t": D2T, "t2d": T2D[:90]}, "for a model of 90 tokens, and this one has 100"),
        ({"d2t": np.array(TOKENS), "t2d": T2D}, "name different tokens"),
        ({"d2t": np.array([20, 4, 68])}, "ascending ids"),
        ({"d2t": np.array([5, 19, 98])}, "ids below 100"),
        ({"d2t": D2T.astype(float)}, "not a list of integers"),
    ],
)
def test_a_map_that_is_not_of_this_model_is_refused(tmp_path, tensors, message):
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        read_vocabulary(str(tmp_path / "model.safetensors"), 100)


@pytest.mark.parametrize("name", ["model.safetensors", "d2t.npy", "map.pt"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.example/spec/v1\n"])
def test_a_file_that_is_no_checkpoint_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"Cannot read a vocabulary from .*{name}"):
        read_vocabulary(str(tmp_path / name), 100)


def test_a_hub_id_gets_told_how_to_become_a_folder():
    with pytest.raises(InputError, match="hf download"):
        read_vocabulary("acme/thinker-eagle3", 100)


def test_nothing_that_a_checkpoints_pickle_names_is_called(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with zipfile.ZipFile(tmp_path / "map.pt", "w") as archive:
        archive.writestr("map/data.pkl", pickle.dumps({"d2t": MakesAFolder()}, protocol=2))
    with pytest.raises(InputError, match="holds no d2t"):
        read_vocabulary(str(tmp_path / "map.pt"), 100)
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_torch_reads_the_files_that_we_write_and_we_read_torchs(tmp_path):
    import argparse

    import safetensors.torch
    import torch

    torch_file.save(tmp_path / "ours.pt", {"d2t": D2T, "t2d": T2D})
    ours = torch.load(tmp_path / "ours.pt", weights_only=True)
    assert (ours["d2t"].dtype, ours["t2d"].dtype) == (torch.int64, torch.bool)
    assert (ours["d2t"].tolist(), ours["t2d"].tolist()) == (D2T.tolist(), T2D.tolist())

    draft = torch.nn.Linear(4, 3, dtype=torch.bfloat16)
    draft.register_buffer("d2t", torch.tensor([0, 0, *D2T])[2:])  # a view, with an offset
    draft.register_buffer("t2d", torch.from_numpy(T2D))
    state = {"args": argparse.Namespace(lr=1), "rng": np.random.get_state(), "w": draft.weight}
    torch.save(draft.state_dict(), tmp_path / "pytorch_model.bin")
    torch.save(state | {"draft_state_dict": draft.state_dict()}, tmp_path / "training_state.pt")
    safetensors.torch.save_file(draft.state_dict(), tmp_path / "model.safetensors")
    for name in ("ours.pt", "pytorch_model.bin", "training_state.pt", "model.safetensors"):
        assert read_vocabulary(str(tmp_path / name), 100).ids.tolist() == TOKENS
