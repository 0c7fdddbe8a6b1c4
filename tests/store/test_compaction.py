"""Merging segments, and removing the replies that nothing uses."""

import asyncio
import itertools
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import draftset
from draftset.pipeline.compaction import rewrite
from draftset.storage import Folder
from draftset.store.merging import Merge
from tests.compatibility.conftest import old  # noqa: F401
from tests.rig.project import block_on, command
from tests.rig.scripted import Scripted

pytestmark = pytest.mark.slow

STORED = "v1"  # for the fixture `old`


@pytest.fixture(scope="module")
def one_server():
    with Scripted(vary=True) as server:
        yield server


@pytest.fixture
def server(one_server, project):
    one_server.clear_rules()
    one_server.forget()
    project.set(server={"urls": [one_server.url]})
    return one_server


@pytest.fixture
def refreshed(project, server):
    """Ten conversations of two turns, made three times. The last two releases are kept."""
    project.prompts("a", [{"turns": [f"first {n}", f"second {n}"]} for n in range(10)])
    project.set(output={"keep_releases": 2})
    block_on(project.run_flow())
    for _ in range(2):
        block_on(project.run_flow(refresh=1))
    server.forget()
    return project


def stored(project):
    return {(each.key, each.created, each.output_ids) for each in project.store.newest_first()}


def transcripts(release, to):
    result = command("export", release, "--format", "raw", "--to", to)
    assert result.status == 0, result.text
    return sorted(line for file in to.rglob("*.jsonl") for line in file.read_text().splitlines())


def release_folders(project):
    return sorted(Path(project.output, "releases").iterdir())


async def test_a_run_merges_small_segments_and_loses_nothing(project, server, tmp_path):
    for count in range(1, 8):
        project.prompts("a", count)
        await project.generate()
    project.publish()
    before, (release,) = stored(project), release_folders(project)
    text = transcripts(release, tmp_path / "before")
    assert len(project.store.snapshot()) == 7
    project.prompts("a", 8)
    await project.run_flow()
    assert len(project.store.snapshot()) == 1 and before < stored(project)
    assert transcripts(release, tmp_path / "after") == text


def test_compact_keeps_every_reply(refreshed):
    before = stored(refreshed)
    result = command("compact", refreshed.output)
    assert "had 3 segments" in result.out and "has 1 segment" in result.out
    assert stored(refreshed) == before and len(before) == 60
    assert "Nothing to merge" in command("compact", refreshed.output).out


def test_dropping_says_what_would_go_and_keeps_what_a_release_uses(refreshed, server, tmp_path):
    before, rows = stored(refreshed), refreshed.rows()
    texts = [transcripts(each, tmp_path / each.name) for each in release_folders(refreshed)]
    said = command("compact", refreshed.output, "--drop-unused", "--dry-run").out
    assert "Would remove 20 unused replies of 480 tokens" in said
    assert "Kept only for 1 release" in said and stored(refreshed) == before
    assert "Removing 20 unused replies" in command("compact", refreshed.output, "--drop-unused").out
    assert len(stored(refreshed)) == 40
    for each, text in zip(release_folders(refreshed), texts, strict=True):
        assert transcripts(each, tmp_path / f"{each.name}-after") == text
    block_on(refreshed.run_flow())
    assert refreshed.rows() == rows and not server.requests()


async def test_the_recipe_can_drop_after_each_run(refreshed):
    refreshed.set(output={"drop_unused": True, "keep_releases": 1})
    assert "Removed 60 unused replies" in await refreshed.run_flow(refresh=1)
    assert len(stored(refreshed)) == len(refreshed.rows()) == 20


def test_a_flag_that_changes_the_recipe_for_one_run_drops_nothing(refreshed):
    before = stored(refreshed.set(output={"drop_unused": True, "keep_releases": 1}))
    said = block_on(refreshed.run_flow(overrides={"sampling.temperature": 0.1}))
    assert "No reply was removed" in said and before < stored(refreshed)
    assert "Give the recipe file" in command("compact", refreshed.output, "--drop-unused").err
    assert command("compact", refreshed.recipe, "--drop-unused").status == 0
    assert refreshed.plans()["a"].to_generate == 0


async def test_a_rejected_refresh_still_fails_its_gate_after_dropping(refreshed, server):
    server.rule("first", skip_reasoning=True)
    await refreshed.generate(refresh=1)
    failure = refreshed.accounts()["a"].failure
    await asyncio.to_thread(command, "compact", refreshed.output, "--drop-unused")
    assert failure and refreshed.accounts()["a"].failure == failure


def test_nothing_is_dropped_while_a_source_fails_its_shrink_gate(project, server):
    project.set(gates={"shrink": "20%"}, on_fail="publish_rest").prompts("b", 2)
    project.prompts("a", 10)
    block_on(project.run_flow())
    project.prompts("a", 20)
    block_on(project.generate())
    project.prompts("a", 2)
    result = command("compact", project.recipe, "--drop-unused")
    assert result.status and "No reply was removed" in result.err and len(stored(project)) == 22


def test_nothing_is_dropped_for_a_torn_source_that_has_no_release(project, server):
    source = project.prompts("a", 10)
    block_on(project.generate())
    source.write_bytes(source.read_bytes()[:100])
    result = command("compact", project.recipe, "--drop-unused")
    assert "ends in the middle of a row" in result.err and len(stored(project)) == 10


def test_a_live_run_keeps_compact_out(refreshed):
    with refreshed.store.lease():
        result = command("compact", refreshed.output)
    assert result.status == 3 and len(refreshed.store.snapshot()) == 3


class Killed(BaseException):
    pass


def killed_at_each_step(project, monkeypatch, *flags):
    """Yields after each kill. Every one begins from the output as it is now."""
    shutil.copytree(project.output, saved := project.folder / "saved")
    writing, remove = Folder.writing, Folder.remove_files
    for last in itertools.count():
        steps = itertools.count()

        def step(folder, steps=steps, last=last):
            if "/lease/" not in folder.url and next(steps) >= last:
                raise Killed

        def remove_one_by_one(folder, names, step=step):
            for name in names:
                step(folder)
                remove(folder, [name])

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "writing", lambda f, name, s=step: s(f) or writing(f, name))
            patch.setattr(Folder, "remove_files", remove_one_by_one)
            try:
                assert command("compact", project.output, *flags).status == 0
            except Killed:
                pass
            else:
                assert last > 4
                return
        yield
        shutil.rmtree(project.output)
        shutil.copytree(saved, project.output)


def test_a_kill_at_any_step_loses_nothing_in_use(refreshed, monkeypatch, tmp_path):
    (oldest, _), rows = release_folders(refreshed), refreshed.rows()
    text = transcripts(oldest, tmp_path / "before")
    for number, _ in enumerate(killed_at_each_step(refreshed, monkeypatch, "--drop-unused")):
        assert transcripts(oldest, tmp_path / str(number)) == text
        assert refreshed.plans()["a"].to_generate == 0
        assert refreshed.accounts()["a"].rows == len(rows)
        assert command("compact", refreshed.output, "--drop-unused").status == 0
        assert len(stored(refreshed)) == 40


def test_a_first_release_outlives_a_kill_at_any_step(old, monkeypatch, tmp_path):  # noqa: F811
    """It points at places in segments."""
    text = transcripts(old.output, tmp_path / "before")
    for number, _ in enumerate(killed_at_each_step(old, monkeypatch)):
        assert transcripts(old.output, tmp_path / str(number)) == text
        assert command("compact", old.output).status == 0
        assert transcripts(old.output, tmp_path / f"{number}-finished") == text
    assert len(old.store.snapshot()) == 1
    assert transcripts(old.output, tmp_path / "after") == text
    assert not any(plan.to_generate for plan in old.plans().values())


def test_readers_see_every_reply_while_segments_are_rewritten(refreshed):
    store, everything, done = refreshed.store, stored(refreshed), threading.Event()

    def keep_rewriting():
        while not done.wait(0.03):
            sizes = store.snapshot()
            rewrite(store, Merge([[name] for name in sizes]), lambda: None)

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(keep_rewriting)
        try:
            for _ in range(25):
                assert stored(refreshed) == everything
                assert len(list(refreshed.release().attempts("a"))) == 20
        finally:
            done.set()
        writer.result()


def contents(path):
    """A file's text, unpacked."""
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        return repr(pq.read_table(pa.py_buffer(data)).to_pylist())
    frames = (data[each.start() :] for each in re.finditer(re.escape(zstandard.FRAME_HEADER), data))
    unpacker = zstandard.ZstdDecompressor()
    return repr([data, *(unpacker.decompressobj().decompress(frame) for frame in frames)])


def files_with(project, text):
    ids = project.model.tokenizer.encode(f" {text}")
    forms = text, repr(ids.tolist())[1:-1], repr(ids.tobytes())[2:-1]
    files = (each for each in Path(project.output).rglob("*") if each.is_file())
    return [each for each in files if any(form in contents(each) for form in forms)]


def test_the_documented_procedure_removes_a_customers_prompts(project, server):
    ours, theirs = [f"question {n}" for n in range(20)], [f"of Zebrawerk {n}" for n in range(10)]
    project.set(output={"exports": ["raw"]}, sampling={"max_tokens": 1000})
    project.prompts("a", ours + theirs)
    block_on(project.run_flow())
    server.rule("Zebrawerk", skip_reasoning=True)
    with pytest.raises(Exception, match="empty"):
        block_on(project.run_flow(refresh=1))
    server.clear_rules()
    server.rule("unfinished", fault="stall", reply_tokens=600)
    project.set(schedule={"max_duration": "2s"}).prompts("a", [*ours, "unfinished Zebrawerk"])
    block_on(project.generate())
    holders = {
        each.relative_to(project.output).parts[1] for each in files_with(project, "Zebrawerk")
    }
    assert {"segments", "unfinished", "prompts"} <= holders

    project.set(schedule=None).prompts("a", ours)
    block_on(project.run_flow(allow_shrink=True))
    for folder in *release_folders(project)[:-1], "exports", "failed":
        shutil.rmtree(Path(project.output, folder))
    for folder in "prompts", "calls", "local/unfinished":  # as a kill leaves them
        (project.store.folder / folder).write(".0123.draft", b"of Zebrawerk")
    assert command("compact", project.output, "--drop-unused").status == 0
    assert files_with(project, "Zebrawerk") == []
    assert "Zebrawerk" not in command("show", project.output).out
    assert sum(map(len, draftset.open_release(project.output).batches())) == 20
