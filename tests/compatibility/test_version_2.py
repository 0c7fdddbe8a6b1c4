"""v2/ has a release of variants whose shares have changed once, a budget, and a log that has lost
a file. Beyond it, the two replies of `late` are unfinished."""

import hashlib
from pathlib import Path

import pytest

import draftset
from tests.ledger.talking import supervised
from tests.rig.project import command

STORED = "v2"


def test_the_release_opens_whole_and_exports(old, tmp_path):
    release = draftset.open_release(old.output)
    variants = [name for batch in release.batches() for name in batch["variant"].to_pylist()]
    assert (len(variants), set(variants)) == (25, {"", "plain", "thinking=false", "german"})
    assert release.manifest["mix"]["code"]["token_budget"] == 100
    for name, checksum in release.manifest["checksums"].items():
        assert hashlib.sha256(Path(release.path, name).read_bytes()).hexdigest() == checksum
    flags = "--format", "messages", "--exclude", "traffic", "--to", tmp_path / "messages"
    assert command("export", old.output, *flags).status == 0
    assert (tmp_path / "messages/messages.jsonl").read_text().count("Reply in German.") == 5


@pytest.mark.slow
@pytest.mark.parametrize("caches", ["kept", "removed"])
async def test_only_the_rest_of_the_unfinished_replies_is_generated(old, scripted, caches):
    if caches == "removed":
        Path(old.output, "store/index.parquet").unlink()
    before, server = old.rows(), scripted(model="example/tiny-kimi", reply_tokens=600)
    await old.set(server={"urls": [server.url]}).run_flow()
    asked = [each for each in server.requests() if " question " in each["user"]]
    assert [(each["user"][:4], each["begun_tokens"] > 100) for each in asked] == [
        ("late", True)
    ] * 2
    assert [row for row in old.rows() if row["dataset"] != "late"] == before
    late = [ids for row in old.rows() if row["dataset"] == "late" for ids in supervised(row)]
    assert list(map(len, late)) == [600, 600]
