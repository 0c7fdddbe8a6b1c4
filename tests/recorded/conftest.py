import pytest

from draftset.flows.regenerate import regenerate
from tests.rig.project import block_on, perform


def run(project, **order):
    """The main flow, with no server. Returns its summary's text."""
    return block_on(perform(project.open(**order), regenerate)).state.message


def rows(project):
    return sorted((row["input_ids"], row["loss_mask"]) for row in project.rows())


def rows_of(served):
    return sorted(each.row for each in served)


def account(project, name="traffic"):
    return project.release().manifest.datasets[name]


@pytest.fixture
def log(project):
    """The file that the server is writing."""
    (folder := project.folder / "logs").mkdir()
    project.set(datasets={"traffic": {"source": "logs", "replies": "recorded"}})
    return folder / "gpu-box_0.log"
