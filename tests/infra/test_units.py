import re
import sys
from pathlib import Path

import pytest

from draftset.families.table import family_named
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.preflight import preflight
from draftset.launch.unit_file import unit_file
from draftset.recipe.loading import load_recipe
from tests.launch.units import verify
from tests.rig import ROOT, TINY_KIMI, needs

INFRA = ROOT / "infra"


@pytest.mark.parametrize("name", ["kimi-k2.5", "kimi-k2.5-eagle3"])
def test_each_kimi_unit_is_what_its_recipe_generates(name):
    recipe = load_recipe(INFRA / f"{name}.yaml")
    written = unit_file(recipe, family_named(recipe.model.family), "", "sglang")
    assert (INFRA / recipe.server.unit).read_text() == written
    assert "--reasoning-parser kimi_k2" in written and "--tool-call-parser kimi_k2" in written


@pytest.mark.slow
@pytest.mark.parametrize("unit", sorted(INFRA.glob("*.service")), ids=lambda path: path.name)
def test_systemd_accepts_each_unit(unit, tmp_path):
    # systemd also wants the program to exist, and the environments under /opt are the user's.
    here = re.sub(r"/opt/\w+/bin", str(Path(sys.executable).parent), unit.read_text())
    (tmp_path / unit.name).write_text(here)
    assert "Command Line: " in verify(tmp_path / unit.name)


@pytest.mark.slow
def test_a_misspelt_key_would_not_be_accepted(tmp_path):
    (tmp_path / "typo.service").write_text("[Service]\nExecStart=/bin/true\nRestrat=always\n")
    with pytest.raises(AssertionError):
        verify(tmp_path / "typo.service")


# The variant's flags include all of the plain unit's, so those are tried on both versions.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "version"), [("kimi-k2.5", "0.5.9"), ("kimi-k2.5-eagle3", "1.0.1")]
)
def test_sglang_takes_every_flag_of_the_kimi_units(name, version, caplog):
    python = needs.environment(f"sglang-{version}")
    here = {"server.ssh": "", "server.python": str(python), "server.model_path": str(TINY_KIMI)}
    if version == "1.0.1":  # which, unlike 0.5.9, takes this beside a key
        args = load_recipe(INFRA / f"{name}.yaml").server.args
        here["server.args"] = f"{args} --tokenizer-worker-num 2"
    recipe = load_recipe(INFRA / f"{name}.yaml", here)
    preflight(Box(""), Command(recipe, family_named("kimi_k2"), "key"))  # raises if one is refused
    assert "48 requests" not in caplog.text


@pytest.mark.parametrize(("version", "supported"), [("0.5.9", False), ("1.0.1", True)])
def test_only_sglang_1_0_can_draft_for_kimi_k2_5(version, supported):
    environment = needs.environment(f"sglang-{version}").parents[1]
    (model,) = environment.glob("lib/*/site-packages/sglang/srt/models/kimi_k25.py")
    assert ("def set_eagle3_layers_to_capture" in model.read_text()) == supported
