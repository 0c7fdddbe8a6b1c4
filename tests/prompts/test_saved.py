"""Folders written by `save_to_disk`, held to `load_from_disk`."""

import shutil
from pathlib import Path

import pytest

from draftset.errors import InputError
from draftset.storage import Folder
from tests.prompts.loopback_hub import serving
from tests.prompts.rows import outcomes, selections, write
from tests.prompts.test_hub import prepare_from, zipped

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
    s3.filesystem().pipe(f"{bucket}/a.zip", zipped({"a.jsonl": '"a"\n"b"'}))
    assert selections(output, {"a": f"{bucket}/a.zip"})["a"].read == 2


def test_it_may_be_on_the_hub(loaded):
    def files(top):
        found = (path for path in Path(top).rglob("*") if path.is_file())
        return {path.relative_to(top).as_posix(): path.read_bytes() for path in found}

    card = {"README.md": "---\nlicense: mit\n---\n"}
    with serving(
        {"org/all": files("sets/saved") | card, "org/one": files("sets/saved/train")}
    ) as hub:
        train, one, test, dev = prepare_from(
            hub, "org/all", "org/one", *({"source": "org/all", "split": s} for s in ("test", "dev"))
        )
    assert [each["read"] for each in (train, one, test)] == [3, 3, 3]
    assert (test["source"]["split"], test["source"]["license"]) == ("test", "mit")
    assert "Set `split` to one of 'train', 'test'" in dev["says"]
    assert not [path for path in hub.requests if "cache-" in path]
