"""Folders written by `save_to_disk`, held to `load_from_disk`."""

import shutil
from pathlib import Path

import pytest

from draftset.errors import InputError
from draftset.storage import Folder
from tests.prompts.rows import outcomes, selections, write

pytestmark = pytest.mark.slow


@pytest.fixture
def loaded():
    from datasets import Dataset, DatasetDict, load_from_disk

    splits = {name: [f"{name} {n}" for n in range(3)] for name in ("train", "test")}
    made = DatasetDict({name: Dataset.from_dict({"prompt": p}) for name, p in splits.items()})
    made.save_to_disk("sets/saved", num_shards={"train": 2, "test": 1})
    load_from_disk("sets/saved").map(lambda row: {"prompt": row["prompt"].upper()})
    assert list(Path("sets/saved/train").glob("cache-*.arrow"))
    write("sets/saved/train/export.jsonl", ["no part of it"])
    return {name: list(rows["prompt"]) for name, rows in load_from_disk("sets/saved").items()}


def test_it_gives_one_split_and_no_cached_rows(loaded):
    for source in "./sets/saved", "./sets/saved/train/", "sets", "sets/saved/train/*.arrow":
        assert outcomes(source) == loaded["train"]
    assert outcomes("./sets/saved", split="test") == outcomes("sets/saved/test") == loaded["test"]


def test_a_split_or_a_shard_that_it_lacks_is_named(loaded):
    with pytest.raises(InputError, match="Set `split` to one of 'train', 'test'"):
        outcomes("./sets/saved", split="dev")
    Path("sets/saved/train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(InputError, match=r"data-00001-of-00002\.arrow is missing"):
        outcomes("./sets/saved")
    shutil.rmtree("sets/saved/train")
    with pytest.raises(InputError, match="Save it again"):
        outcomes("./sets/saved")


def test_it_may_be_on_s3(loaded, s3):
    bucket = s3.new_bucket()
    s3.filesystem().put("sets/saved", f"{bucket}/saved", recursive=True)
    output = Folder(f"{bucket}/out", {"endpoint_url": s3.endpoint})
    found = selections(output, {"a": {"source": f"{bucket}/saved", "split": "test"}})
    assert found["a"].read == len(loaded["test"])
