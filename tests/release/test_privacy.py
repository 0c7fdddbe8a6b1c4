"""A release's folder can be handed on as it is."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import draftset
from draftset.release.reader import Release
from draftset.release.shareable import name_of, shareable
from draftset.storage import Folder
from tests.exports.releases import manifest
from tests.report.accounts import account
from tests.rig import TINY_KIMI
from tests.rig.project import Project, command
from tests.rig.releases import fill_store, some_reply

REJECTED = "Blurted without a thought."


def with_a_reject(conversation, turn):
    is_rejected = conversation.messages[0]["content"] == "unlucky prompt"
    return f"</think>{REJECTED}" if is_rejected else some_reply(conversation, turn)


def text_of(folder):
    """Of every file, with the metadata of those that are Parquet."""
    return "\n".join(
        f"{pq.read_metadata(file).metadata} {pq.read_table(file).to_pylist()}"
        if file.suffix == ".parquet"
        else file.read_text().replace("\\", "")
        for file in Path(folder).rglob("*")
        if file.is_file()
    )


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("home"))
    project.prompts("chat", ["unlucky prompt", *(f"question {n}" for n in range(20))])
    fill_store(project.set(gates={"empty_reasoning": "100%"}), with_a_reject)
    project.publish()
    return project


@pytest.mark.slow
def test_a_releases_folder_holds_no_path_reject_or_private_file(published):
    folder = Path(published.release().folder.url)
    assert {each.name for each in folder.iterdir()} == {
        *("data", "README.md", "manifest.json", "report.html")
    }
    text = text_of(folder)
    for private in str(published.folder), str(TINY_KIMI.parent), REJECTED, "unlucky":
        assert private not in text
    assert "# tiny_kimi: its own replies" in text and "| chat | chat.jsonl |" in text


@pytest.mark.slow
def test_in_its_output_a_release_still_tells_its_paths_and_rejects(published, tmp_path):
    release = draftset.open_release(published.output)
    assert release.manifest["provenance"]["model"]["tokenizer"] == str(TINY_KIMI)
    assert release.manifest["datasets"]["chat"]["examples"][0]["content"] == REJECTED
    private = Path(published.output, "store/releases", release.id)
    assert REJECTED in (private / "report.html").read_text()
    exported = command("export", published.output, "--format", "speculators", "--to", tmp_path)
    assert f"--verifier-name-or-path {TINY_KIMI}" in exported.out
    card = (tmp_path / "README.md").read_text().replace("\\", "")
    assert str(TINY_KIMI.parent) not in card and str(published.folder) not in card


@pytest.mark.slow
def test_a_copy_of_a_release_counts_the_same_tokens_without_the_store(published, tmp_path):
    release = published.release()
    copy = Release.open(Folder(shutil.copytree(release.folder.url, tmp_path / "copy")))
    order = [("dataset", "ascending"), ("token", "ascending")]
    assert copy.token_counts().sort_by(order) == release.token_counts().sort_by(order)
    assert copy.manifest.provenance.model.id == "tiny_kimi"


@pytest.mark.slow
def test_a_private_part_goes_with_its_release(project):
    for count in 3, 4:
        project.set(output={"keep_releases": 1}).prompts("chat", count)
        fill_store(project)
        project.publish()
    assert (project.store.folder / "releases").names() == project.releases()
    assert len(project.releases()) == 1


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("org/set", "org/set"),
        ("/home/ann lee/chat.jsonl", "chat.jsonl"),
        ("/home/ann/logs/", "logs"),
        ("/home/ann/maths/**/*.parquet", "maths/**/*.parquet"),
        ("../models/kimi", "kimi"),
        ("s3://bucket/team/chat.jsonl", "chat.jsonl"),
        ("https://ann:secret@files.example/chat.jsonl?signature=a/b", "chat.jsonl"),
        ("https://ann:secret@files.example", "https"),
    ],
)
def test_a_place_is_shared_by_its_name(place, name):
    assert name_of(place) == name


def test_failures_and_servers_are_shared_without_addresses_or_quoted_text():
    left_out = {
        "a": "a failed the error gate: the server said 'my secret prompt'",
        "b": "Cannot read /home/ann/b.jsonl: no such file",
        "c": "gpu-box.example:30000 stopped answering.",
    }
    whole = manifest({"d": account(failure=left_out["b"])}, left_out=left_out)
    whole.provenance.servers = [
        {"url": "http://gpu-box.example", "models": ["/home/ann/kimi"], "slots": 8},
        {"model_path": "/home/ann/kimi", "workers": ["http://gpu-box.example"]},
    ]
    shared = json.loads(text := shareable(whole).model_dump_json())
    assert not [word for word in ("secret", "ann", "gpu-box") if word in text]
    assert shared["left_out"]["a"] == "a failed the error gate"
    assert shared["provenance"]["servers"] == [
        {"models": ["kimi"], "slots": 8},
        {"model_path": "kimi"},
    ]
