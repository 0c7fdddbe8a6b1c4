import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from draftset.errors import InputError
from draftset.prompts.archives import unzipped
from draftset.prompts.files import SourceFile
from tests.prompts.loopback_hub import PAGE, serving
from tests.prompts.rows import outcomes, selections, write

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


def prepare_from(hub, *datasets, **variables):
    """In a process of its own, because the Hub's client reads its address once."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    env |= {"HF_ENDPOINT": hub.url, "HF_HOME": "hf", "HF_HUB_DISABLE_TELEMETRY": "1"} | variables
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
        shutil.rmtree("out")  # so only the Hub's cache is left
        away, cached = prepare_from(hub, maths, pinned)
        assert (away["error"], cached["distinct"]) == ("TransientError", 3)

        shutil.rmtree("out")
        next(Path("hf").glob(f"**/{pinned['revision']}/maths/train-2.jsonl")).unlink()
        (partial,) = prepare_from(hub, pinned, HF_HUB_OFFLINE="1")
        assert partial["error"] == "TransientError"


def zipped(files):
    with ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


@pytest.mark.slow
def test_a_hub_dataset_is_read_whole_however_many_files_it_has_and_zipped_or_not():
    many = {f"data/train-{n:02}.jsonl": f'"p{n}"' for n in range(4 * PAGE)}
    parts = {"a.csv": "prompt\nx\ny", "more/b.jsonl": '"z"\ntorn', "README.md": "About"}
    packed = {"train.zip": zipped(parts), "test.zip": zipped({"t.jsonl": '"t"'})}
    with serving({"org/many": many, "org/packed": packed}) as hub:
        whole, unpacked = prepare_from(hub, "org/many", "org/packed")
    assert (whole["distinct"], unpacked["distinct"]) == (len(many), 3)
    assert unpacked["skip_examples"][0].startswith("org/packed/train.zip/more/b.jsonl:2: ")


def test_an_archive_here_is_read_only_if_the_source_names_it():
    write("d/a.zip", zipped({"a.csv": "prompt\nx", "b.jsonl": '"y"'}))
    write("d/c.jsonl", ["z"])
    assert outcomes("d/a.zip") == outcomes("d/*.zip") == ["x", "y"]
    assert outcomes("d") == outcomes("d/*") == ["z"]


def texts_in(archive):
    Path("a.zip").write_bytes(archive)
    return {f.name: f.path.read_text() for f in unzipped(SourceFile("a.zip", Path("a.zip")))}


def test_an_archive_gives_its_data_files_and_writes_none_under_its_own_name():
    outside = Path("outside.jsonl").absolute()
    files = {"b.jsonl": "b", str(outside): "a", "__MACOSX/b.jsonl": "", "LICENSE.txt": ""}
    assert texts_in(zipped(files)) == {f"a.zip/{outside}": "a", "a.zip/b.jsonl": "b"}
    assert not outside.exists()


@pytest.mark.parametrize(
    "archive",
    [
        zipped({"cat.png": ""}),
        zipped({"test/data.arrow": "", "test/state.json": ""}),
        zipped({"a.jsonl": "prompt"})[:-10],
        zipped({"a.jsonl": "prompt"}).replace(b"prompt", b"prompT"),
    ],
    ids=["no data", "saved", "cut", "damaged"],
)
def test_an_archive_that_cannot_be_read_is_refused_by_name(archive):
    with pytest.raises(InputError, match=r"Cannot unzip a\.zip"):
        texts_in(archive)
