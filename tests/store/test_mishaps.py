"""A lost lease, a moved project and damaged files."""

import asyncio
import errno
import os
import shutil
from pathlib import Path

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError, StopCause, Stopped
from tests.generation.test_steering import until
from tests.rig import TINY_KIMI
from tests.rig.project import Project, block_on, command
from tests.rig.releases import fill_store
from tests.rig.scripted import Scripted
from tests.store.test_lease import claim

pytestmark = pytest.mark.slow


async def test_a_run_that_lost_its_lease_leaves_its_successors_files_alone(project, scripted):
    server = scripted(ms_per_token=4)
    project.set(server={"urls": [server.url]}).prompts("a", 300)
    project.clock = Clock(tick=0.05, save_beginnings=0.05)
    run = asyncio.create_task(project.generate())
    await until(lambda: server.stats()["replies"] > 30)
    store = project.store
    claim(store.folder / "lease/run", number=99)
    with pytest.raises(Stopped):
        project.live_run.lease.check()
    await asyncio.sleep(0)
    theirs = [store.local / "9-theirs.journal", Path(store.folder.path("run.json"))]
    theirs.append(Path(store.folder.path("lease/run/00000099.json")))
    for path in theirs[:2]:
        path.write_bytes(b"the successor's")
    before = [path.read_bytes() for path in theirs]
    await asyncio.gather(run, return_exceptions=True)
    assert StopCause.LOST_LEASE in project.live_run.state.message
    assert [path.read_bytes() for path in theirs] == before
    assert len(list(store.newest_first())) >= project.live_run.state.progress["a"].done > 0


async def test_keys_that_may_not_delete_publish_night_after_night(project, scripted, s3, caplog):
    server = scripted(vary=True, reply_tokens=600, ms_per_token=2)
    output = {"path": f"{s3.new_bucket()}/out", "keep_releases": 1, "exports": ["raw"]}
    project.set(server={"urls": [server.url]}, output=output, sampling={"max_tokens": 1000})
    project.prompts("a", 4)
    project.clock = Clock(tick=0.05, chunk=0.05, token=0.002, save_beginnings=0.05)
    s3.refuse("^DELETE", 403, "AccessDenied")
    assert "AccessDenied" in await project.run_flow()
    first = project.rows()
    assert "Older releases were not removed" in await project.run_flow(refresh=1)
    assert project.rows() != first
    assert s3.filesystem().ls(f"{project.output}/exports/{project.release().manifest.release}")
    assert "stay in memory" not in caplog.text and "may not all be kept" not in caplog.text


def with_a_model_inside(folder):
    project = Project(folder)
    shutil.copytree(TINY_KIMI, folder / "model", dirs_exist_ok=True)
    project.set(model={"id": str(folder / "model")}).prompts("a", 5)
    return project


async def test_a_project_moves_with_its_model_folder(tmp_path, scripted):
    server = scripted(model=str(tmp_path / "here/model"))
    await with_a_model_inside(tmp_path / "here").set(server={"urls": [server.url]}).run_flow()
    (tmp_path / "here").rename(tmp_path / "there")
    moved = with_a_model_inside(tmp_path / "there").set(server={"urls": [server.url]})
    server.set(model=str(tmp_path / "there/model"))
    moved.prompts("a", 6)
    assert "Generated 1 conversation, refreshed 0 and reused 5" in await moved.run_flow()
    assert moved.plans()["a"].to_generate == 0

    shutil.copytree(TINY_KIMI, tmp_path / "there/another")
    moved.set(model={"id": str(tmp_path / "there/another")})
    assert moved.plans()["a"].to_generate == 6


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole"))
    project.prompts("a", 5)
    with Scripted() as server:
        block_on(project.set(server={"urls": [server.url]}).run_flow())
        shutil.copytree(project.output, project.folder / "saved")
        yield project


@pytest.mark.parametrize(
    "pattern",
    [
        "latest.json",
        *(f"releases/*/{name}" for name in ("manifest.json", "data/train*")),
        *(f"store/releases/*/{name}" for name in ("manifest.json", "calls.parquet")),
        *(
            f"store/{name}.json"
            for name in ("format", "settings", "run", "recipe", "model_folders")
        ),
        *(f"store/{name}" for name in ("index.parquet", "prompts/*", "segments/*")),
    ],
)
def test_a_cut_file_is_mended_or_named_with_a_way_on(published, pattern, tmp_path):
    output = Path(published.output)
    shutil.rmtree(output)
    shutil.copytree(published.folder / "saved", output)
    rows, file = published.rows(), min(output.glob(pattern))
    os.truncate(file, file.stat().st_size // 2)
    for words in ["status"], ["show"], ["export", "--format", "raw", "--to", tmp_path / "raw"]:
        result = command(words[0], output, *words[1:])  # which lets a traceback through
        assert result.status == 0 or file.name in result.text, result.text
    try:
        block_on(published.run_flow())
    except DraftsetError as error:
        assert file.name in str(error) and "remove" in str(error).lower()
        shutil.rmtree(file.parent) if file.parent.name == "prompts" else file.unlink()
        block_on(published.run_flow())
    published.release().verify()
    assert published.rows() == rows


def test_a_write_that_nfs_refuses_late_is_stored_from_memory(project, monkeypatch):
    fsync = os.fsync

    def lose_the_journal(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").resolve().suffix != ".journal":
            return fsync(descriptor)
        os.ftruncate(descriptor, 0)
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    project.prompts("a", 5)
    monkeypatch.setattr(os, "fsync", lose_the_journal)
    fill_store(project)
    assert project.accounts()["a"].kept == 5
