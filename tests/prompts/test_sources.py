from pathlib import Path

import pytest

from draftset.errors import InputError, TransientError
from draftset.prompts.prepare import fingerprint
from draftset.recipe.paths import is_hub_id
from draftset.storage import Folder
from tests.prompts.rows import ids, numbered, outcomes, recipe_of, selections, write


def test_a_folder_or_a_glob_gives_its_data_files_in_order():
    write("d/b.csv", "prompt\nb")
    write("d/a.jsonl", ["a"])
    write("d/more/c.jsonl", ["c"])
    for ignored in "d/README.md", "d/.cache/x.json", "d/._a.jsonl", "d/dataset_info.json":
        write(ignored, "?")
    Path("d/loop").symlink_to(".")
    assert outcomes("d") == ["a", "b", "c"]
    assert outcomes("d/*.*") == ["a", "b"]


def test_a_file_whose_name_looks_like_a_glob_is_that_file():
    assert outcomes(write("a [1].jsonl", ["a"])) == ["a"]


@pytest.mark.parametrize(
    "source",
    ["data/a.jsonl", "data/a.CSV.gz", "./a/b", "/a/b", "~/a", "a/b/c", "a/*", "a", "here/b"],
)
def test_a_missing_path_is_named_and_never_taken_for_a_hub_id(source, output):
    Path("here").mkdir()
    assert not is_hub_id(source)
    with pytest.raises(InputError, match="Found no prompt file") as raised:
        fingerprint(recipe_of({"a": source}), "a", [], output)
    assert source in str(raised.value)


def test_a_hub_id_may_hold_dots():
    assert is_hub_id("Magpie-Align/Magpie-Qwen2.5-Pro-1M-v0.1")


@pytest.mark.parametrize("key", ["config", "split", "revision"])
def test_a_hub_setting_on_a_plain_file_is_refused(key):
    with pytest.raises(InputError, match=key):
        outcomes(write("a.jsonl", ["a"]), **{key: "x"})


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@data.example/a.csv", "s3://me:hunter2@b/a.csv"]
)
def test_a_url_with_a_password_is_refused_without_repeating_it(url):
    with pytest.raises(InputError) as raised:
        outcomes(url)
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_sources_and_prepared_files_may_both_be_on_s3(s3, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    bucket = s3.new_bucket()
    quick = {"retries": {"max_attempts": 1}}
    output = Folder(f"{bucket}/out", {"endpoint_url": s3.endpoint, "config_kwargs": quick})

    def upload(name, rows):
        s3.filesystem().put_file(write("upload", rows), f"{bucket}/in/{name}")

    upload("a.jsonl", numbered(0, 3))
    upload("b.jsonl", numbered(3, 5))
    upload("notes.md", "?")
    for name, count in ("/a.jsonl", 3), ("", 5), ("/", 5), ("/b*", 2):
        selection = selections(output, {"a": f"{bucket}/in{name}"})["a"]
        assert len(ids(selection, output)) == count

    recipe = recipe_of({"a": f"{bucket}/in"})
    before = fingerprint(recipe, "a", [], output)
    upload("b.jsonl", numbered(5, 7))
    assert fingerprint(recipe, "a", [], output) != before
    with pytest.raises(InputError, match="nope"):
        fingerprint(recipe_of({"a": f"{bucket}/nope.jsonl"}), "a", [], output)
    with s3.unreachable(), pytest.raises(TransientError):
        fingerprint(recipe, "a", [], output)
