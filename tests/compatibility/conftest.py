"""Outputs that released versions wrote must open whole, and resume without paying again."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.rig import TINY_KIMI


@pytest.fixture
def old(project, request):
    """A copy of the folder that the test's module names as STORED."""
    stored = Path(__file__).with_name(request.module.STORED)
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    (project.folder / "tokenizer").symlink_to(TINY_KIMI)
    project.settings = yaml.safe_load(project.recipe.read_text())
    return project.set(output={"path": str(project.folder / "out")})
