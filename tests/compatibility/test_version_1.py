"""v1/ has a release, and two replies of `late` in the journal of a run that was killed."""

import hashlib
import json
from pathlib import Path

import pytest

import draftset
from draftset.families.table import FAMILIES
from draftset.recipe.model import ModelSettings, SamplingSettings
from draftset.recipe.sampling import Sampling
from draftset.store.keys import Keys
from tests.rig.project import command

HERE = Path(__file__).parent

STORED = "v1"


def test_the_release_opens_whole(old):
    release = draftset.open_release(old.output)
    assert sum(len(batch) for batch in release.batches()) == 14
    for name, checksum in release.manifest["checksums"].items():
        assert hashlib.sha256(Path(release.path, name).read_bytes()).hexdigest() == checksum


def test_every_reader_takes_the_store(old, tmp_path):
    assert json.loads(command("status", old.output, "--json").out)["state"] == "done"
    assert "And never sealed." in command("show", old.output).out
    assert command("export", old.output, "--format", "raw", "--to", tmp_path / "raw").status == 0
    assert "Grüße, 世界" in {
        json.loads(line)["messages"][0]["content"]
        for line in (tmp_path / "raw/chat/raw_responses.jsonl").read_text().splitlines()
    }


@pytest.mark.parametrize("caches", ["kept", "removed"])
async def test_it_resumes_with_no_request_and_the_same_rows(old, scripted, caches):
    if caches == "removed":
        Path(old.output, "store/index.parquet").unlink()
    before, server = old.rows(), scripted()
    await old.set(server={"urls": [server.url]}).generate()
    assert not server.requests()
    assert old.publish().manifest.datasets["late"].kept == 2
    assert [row for row in old.rows() if row["dataset"] != "late"] == before


async def test_new_replies_are_stored_and_read_beside_the_old_ones(old, scripted):
    before, server = old.rows(), scripted()
    old.set(server={"urls": [server.url]}).prompts("new", 3)
    await old.generate()
    accounts = old.publish().manifest.datasets
    after = [row for row in old.rows() if row["dataset"] not in ("late", "new")]
    for was, now in zip(before, after, strict=True):
        if was["finish_reason"] == "length":  # its server cut it, and this one finishes it
            assert now["input_ids"][: was["seq_len"]] == was["input_ids"]
            assert now["finish_reason"] == "stop"
        else:
            assert now == was
    assert {each.server for each in old.store.newest_first()} == {"", server.url}
    assert {name for name, each in accounts.items() if each.replies.identities} == {"chat", "new"}
    assert json.loads(Path(old.output, "store/format.json").read_text()) == {"format_version": 2}


def family_keys():
    for name, family in FAMILIES.items():
        for thinking in (True, False) if family.thinking_switch else (None,):
            sampling = Sampling.resolve(SamplingSettings(thinking=thinking), family)
            keys = (
                kind(ModelSettings(id="m"), sampling) for kind in (Keys.generated, Keys.imported)
            )
            yield f"{name} {thinking}", [each.key("c", 0, 0, "") for each in keys]


def test_no_familys_default_sampling_has_changed_its_keys():
    pinned = json.loads((HERE / "v1/family_keys.json").read_text())
    assert pinned.items() <= dict(family_keys()).items()
