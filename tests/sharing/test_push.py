"""`draftset push`, through the real `huggingface_hub`, to a Hub on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from huggingface_hub import constants

from draftset.release import layout
from tests.compatibility.test_version_1 import HERE
from tests.release.test_privacy import REJECTED, text_of, with_a_reject
from tests.rig import TINY_KIMI
from tests.rig.project import Project, command
from tests.rig.releases import fill_store
from tests.sharing.hub import TOKEN, serving

pytestmark = pytest.mark.slow

NAME = "acme/replies"
OLD = HERE / "v1/out"
LOAD = """
import json, sys, datasets
datasets.config.USE_PARQUET_EXPORT = False  # or it asks the viewer, which is another host
splits = datasets.load_dataset(sys.argv[1])
print(json.dumps({name: split.to_list() for name, split in splits.items()}))
"""


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """`hub.env` is for another process. The client reads its variables once, so it is set here."""
    with serving() as hub:
        hub.env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        hub.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_TOKEN": TOKEN}
        hub.env |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        hub.env |= {
            "HF_DATASETS_CACHE": str(tmp_path / "datasets"),
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        for name in "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield hub


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """In several shards, and with a rejected reply."""
    project = Project(tmp_path_factory.mktemp("home"))
    project.prompts("chat", ["unlucky prompt", *(f"question {n}" for n in range(20))])
    project.set(gates={"empty_reasoning": "100%"}, output={"validation": "30%"})
    fill_store(project, with_a_reject)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_SHARD_TOKENS", 300)
        project.publish()
    return project


@pytest.fixture
def from_logs(published, tmp_path):
    folder = Path(shutil.copytree(published.release().folder.url, tmp_path / "logs"))
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["datasets"]["chat"]["source"]["log"] = "sglang"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def push(output, *flags):
    return command("push", output, NAME, *flags)


def downloaded(hub, folder):
    for name, data in hub.datasets[NAME].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def shards(names):
    return sorted(name for name in names if name.startswith("data/"))


def test_a_killed_push_shows_the_older_release_and_resumes_and_load_dataset_opens_it(
    hub, published
):
    assert push(OLD).status == 0
    before, release, sent = dict(hub.datasets[NAME]), published.release(), len(hub.uploads)
    argv = [sys.executable, "-m", "draftset", "push", published.output, NAME]
    started = threading.Event()

    def kill_in_the_third():
        if len(hub.uploads) == sent + 2 and started.wait():
            process.kill()
            return 400
        return None

    hub.on_upload = kill_in_the_third
    with subprocess.Popen(argv, env=hub.env, stdout=subprocess.DEVNULL) as process:
        started.set()
    assert process.returncode == -9 and hub.datasets[NAME] == before

    hub.on_upload = lambda: None
    result = push(published.output)
    assert result.status == 0 and f"is private at {hub.url}/datasets/{NAME}" in result.out
    assert len(hub.uploads) - sent == len(shards(release.manifest.checksums)) > 3
    assert hub.private[NAME] and len(hub.titles[NAME]) == 2

    load = [sys.executable, "-c", LOAD, NAME]
    done = subprocess.run(load, env=hub.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        split: [row for batch in release.batches(split) for row in batch.to_pylist()]
        for split in ("train", "validation")
    }


@pytest.mark.parametrize("written_by", ["this version", "the first version"])
def test_nothing_private_is_sent(hub, published, tmp_path, written_by):
    assert push(published.output if written_by == "this version" else OLD).status == 0
    files = hub.datasets[NAME]
    assert files.keys() - set(shards(files)) == {".gitattributes", "README.md", "manifest.json"}
    text = text_of(copy := downloaded(hub, tmp_path / "copy")) + repr(hub.bodies)
    paths = str(published.folder), str(TINY_KIMI.parent), "/srv/example"
    for private in *paths, REJECTED, "unlucky", "lazy", "report.html", TOKEN:
        assert private not in text
    assert f'load_dataset("{NAME}")' in text
    assert command("export", copy, "--format", "speculators", "--to", tmp_path / "x").status == 0


def test_a_smaller_release_leaves_no_stale_shard_and_a_second_push_changes_nothing(hub, published):
    hub.seed(NAME, {"LICENSE": b"Ours", "report.html": b"Uploaded by hand"}, private=True)
    for output in published.output, OLD, OLD:
        assert push(output).status == 0
    assert sorted(hub.datasets[NAME]) == [
        *(".gitattributes", "LICENSE", "README.md"),
        *("data/train-00000.parquet", "data/validation-00000.parquet", "manifest.json"),
    ]
    assert len(hub.titles[NAME]) == 2


def test_a_public_repository_gets_nothing_without_the_flag(hub):
    hub.seed(NAME, {}, private=False)
    result = push(OLD)
    assert (result.status, hub.uploads) == (2, []) and "exists and is public" in result.err
    assert push(OLD, "--public").status == 0


def test_rows_from_logs_are_public_only_with_a_further_flag(hub, from_logs):
    refused = push(from_logs, "--public")
    assert (refused.status, hub.bodies) == (2, []) and "--allow-logs" in refused.err
    assert push(from_logs).status == 0
    in_the_history = push(OLD, "--public")
    assert in_the_history.status == 2 and "history" in in_the_history.err and hub.private[NAME]
    assert push(from_logs, "--public", "--allow-logs").status == 0 and not hub.private[NAME]


def test_data_that_draftset_did_not_make_is_left_alone(hub):
    hub.seed(NAME, {"data/train-00000-of-00001.parquet": b"Theirs"}, private=True)
    result = push(OLD)
    assert (result.status, hub.uploads) == (2, []) and "train-00000-of-00001" in result.err


def test_a_shard_that_the_hub_ignores_is_named(hub):
    hub.seed(NAME, {".gitignore": b"data/train-00000.parquet"}, private=True)
    result = push(OLD)
    assert result.status == 1 and "left out data/train-00000.parquet" in result.err


def test_of_two_pushes_at_once_the_later_commits_nothing(hub):
    hub.on_upload = lambda: hub.datasets[NAME].update({"data/train-00007.parquet": b"Another's"})
    result = push(OLD)
    assert (result.status, hub.titles[NAME]) == (1, []) and "Push again" in result.err


def test_a_damaged_shard_is_not_published(hub, tmp_path):
    output = Path(shutil.copytree(OLD, tmp_path / "out"))
    os.truncate(next(output.glob("releases/*/data/validation*")), 100)
    result = push(output)
    assert (result.status, hub.titles[NAME]) == (2, []) and "damaged" in result.err


def test_a_bad_name_or_token_is_explained_and_the_token_is_never_printed(
    hub, monkeypatch, tmp_path
):
    assert "OWNER/NAME" in command("push", OLD, "replies").err
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    result = push(OLD)
    assert result.status == 2 and "(401)" in result.err and "hf_expired" not in result.text
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in push(OLD).err
    (tmp_path / "token").write_text(TOKEN)
    assert push(OLD).status == 0


def test_a_release_on_s3_is_pushed(hub, s3):
    s3.filesystem().put(f"{OLD}/", f"{(bucket := s3.new_bucket())}/out/", recursive=True)
    assert push(f"{bucket}/out").status == 0
    shard = "data/train-00000.parquet"
    assert hub.datasets[NAME][shard] == next(OLD.glob(f"releases/*/{shard}")).read_bytes()
