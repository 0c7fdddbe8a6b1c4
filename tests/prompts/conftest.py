import pytest

from draftset.storage import Folder


@pytest.fixture
def output(tmp_path):
    return Folder(tmp_path / "out")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
