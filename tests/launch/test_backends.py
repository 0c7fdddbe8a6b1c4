from pathlib import Path

import pytest

from draftset.errors import InputError
from draftset.launch.backends import Backend
from draftset.launch.command import Command
from draftset.launch.process import ProcessLauncher
from draftset.launch.systemd import UnitLauncher
from draftset.launch.unit_file import unit_file
from tests.launch.conftest import KIMI, eventually, make_environment

OTHER = Backend(
    name="Other",
    module="other.serve",
    model_flag="--weights",
    name_flag="--alias",
    served_name=str.upper,
    parser_flags=lambda family: {"--tools": family.tool_call_parser[:4], "--auto-tools": True},
    key_variable="OTHER_KEY",
    keyed_start=(),
    default_port=8000,
    parsed_option="weights",
    fatal_line="^DOOM",
)
SERVE = """
import argparse, os
parser = argparse.ArgumentParser()
for flag in ("--weights", "--alias", "--tools", "--host", "--port"):
    parser.add_argument(flag)
parser.add_argument("--auto-tools", action="store_true")
print("DOOM", parser.parse_args().alias, len(os.environ["OTHER_KEY"]))
"""


def test_another_row_gives_another_command_line(recipe):
    command = Command(recipe(args="--size 8"), KIMI, "s3cret", OTHER)
    assert " ".join([*command.entry, *command.flags]) == (
        "-m other.serve --weights acme/tiny --alias ACME/TINY --tools kimi --auto-tools "
        "--size 8 --host 127.0.0.1"
    )
    assert command.shown(1).endswith("with OTHER_KEY set")


def test_another_rows_unit_has_nothing_of_sglang(recipe):
    settings = recipe(python="/env/bin/python")
    unit = unit_file(settings, KIMI, "s3cret", "me", OTHER)
    assert "sglang" not in unit.lower()
    assert all(part in unit for part in ("-m other.serve", "--port 8000", "OTHER_KEY", "other.env"))
    assert "port 8000" in UnitLauncher(recipe(unit="a"), KIMI, "", OTHER).describe()


@pytest.mark.slow
def test_another_row_is_tried_launched_and_reported_in_its_own_terms(recipe, tmp_path):
    python = make_environment(tmp_path / "env", with_sglang=False)

    def launcher(**server):
        return ProcessLauncher(recipe(**{"python": python} | server), KIMI, "s3cret", OTHER)

    with pytest.raises(InputError, match="environment that has Other"):
        launcher(python="/nowhere/python").up()
    with pytest.raises(InputError, match="Other is not installed"):
        launcher().up()
    package = next(Path(python).parents[1].glob("lib/python*/site-packages")) / "other"
    package.mkdir()
    (package / "serve.py").write_text(SERVE)
    with pytest.raises(InputError, match=r"The Other in .* refuses its flags"):
        launcher(args="--size 8").up()
    local = launcher()
    local.up()
    assert eventually(local.death).startswith("Its log gives this cause:\n  DOOM ACME/TINY 6\n")
    assert "Other exited with status 0" in local.logs(1)


def test_sglangs_row_gives_the_digest_under_which_running_servers_were_filed(recipe):
    settings = recipe(
        python="/env/bin/python", model={"id": "a:b", "trust_remote_code": True}, args="--tp-size 8"
    )
    assert ProcessLauncher(settings, KIMI, "s3cret")._settings() == (
        "1e9aff88ad6be4a5fef5220f66b01ad33fa5c7348888b02feacd7d6277e3d2a4"
    )
