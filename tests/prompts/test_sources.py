import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from draftset.errors import InputError, TransientError
from draftset.prompts.prepare import fingerprint
from draftset.recipe.paths import is_hub_id
from draftset.storage import Folder
from tests.prompts.loopback_hub import serving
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


REPOSITORY = {
    "README.md": """---
license: mit
configs:
- config_name: maths
  data_files: [{split: train, path: maths/train-*}, {split: test, path: maths/test-*}]
- config_name: chat
  data_files: [{split: train_sft, path: chat/sft.jsonl}, {split: gen, path: chat/gen.jsonl}]
---
""",
    "maths/train-0.jsonl": '{"prompt": "m0"}\n',
    "maths/train-1.jsonl": '{"prompt": "m1"}\ntorn',
    "maths/test-0.jsonl": '{"prompt": "t"}\n',
    "chat/sft.jsonl": '{"prompt": "c"}\n',
    "chat/gen.jsonl": '{"prompt": "g"}\n',
}


@pytest.mark.slow
def test_a_local_repository_is_read_by_config_and_split(output):
    for name, text in REPOSITORY.items():
        write(f"repo/{name}", text)
    assert outcomes("repo", config="maths") == ["m0", "m1", (2, "malformed")]
    found = selections(output, {"a": {"source": "repo", "config": "chat", "split": "gen"}})["a"]
    assert found.source == {"source": "repo", "config": "chat", "split": "gen", "license": "mit"}
    for settings in {}, {"config": "math"}:
        with pytest.raises(InputError, match="Set `config` to one of 'maths', 'chat'"):
            outcomes("repo", **settings)
    with pytest.raises(InputError, match="Set `split` to one of 'train_sft', 'gen'"):
        outcomes("repo", config="chat")


@pytest.mark.slow
def test_without_a_card_the_files_names_give_the_splits():
    write("repo/train.csv", "prompt\nNA")
    write("repo/test.csv", "prompt\n0042")
    assert outcomes("repo", split="test") == ["0042"]


ON_THE_HUB = """
import json, sys
from draftset.errors import DraftsetError
from draftset.prompts.prepare import prepare
from draftset.recipe.recipe import Recipe
from draftset.storage import Folder

for dataset in json.loads(sys.argv[1]):
    try:
        recipe = Recipe(model={"id": "m"}, datasets={"a": dataset})
        print(prepare(recipe, "a", [], Folder("out")).model_dump_json())
    except DraftsetError as error:
        print(json.dumps({"error": type(error).__name__, "says": str(error)}))
"""


def prepare_from(hub, *datasets):
    """In a process of its own, because the Hub's client reads its address once."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    env |= {"HF_ENDPOINT": hub.url, "HF_HOME": "hf", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", ON_THE_HUB, json.dumps(datasets)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_a_hub_dataset_is_read_at_one_commit_and_only_the_split_is_fetched():
    maths = {"source": "org/set", "config": "maths"}
    with serving({"org/set": REPOSITORY, "org/plain": {"all.json": '["a"]'}}) as hub:
        first, plain, missing, gated = prepare_from(
            hub, maths, "org/plain", "org/nope", "org/gated"
        )
        commit = hub.commit("org/set")
        assert first["source"] == maths | {"split": "train", "license": "mit", "revision": commit}
        assert first["skip_examples"][0].startswith("org/set/maths/train-1.jsonl:2: malformed")
        assert (first["distinct"], plain["distinct"]) == (2, 1)
        assert not [path for path in hub.requests if "test-0" in path or "chat/" in path]
        assert (missing["error"], gated["error"]) == ("InputError", "InputError")
        assert "org/nope" in missing["says"] and "HF_TOKEN" in gated["says"]

        hub.datasets["org/set"] = REPOSITORY | {"maths/train-2.jsonl": '"m2"'}
        pinned = maths | {"revision": hub.commit("org/set")}
        assert [found["distinct"] for found in prepare_from(hub, maths, pinned)] == [3, 3]

        hub.is_down = True
        away, reused = prepare_from(hub, maths, pinned)
        assert (away["error"], reused["distinct"]) == ("TransientError", 3)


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
