import shlex
import subprocess
from pathlib import Path

import pytest

from draftset.errors import InputError
from draftset.launch.command import Command
from draftset.launch.unit_file import unit_file
from tests.launch.conftest import KEY, KIMI, make_environment
from tests.launch.units import command_and_environment

ODD = ["-a b", "'", '"', "\\", "%h", "%", "$HOME", "${HOME}", ";", "#", "é", "", "a~/b"]


@pytest.fixture
def write(tmp_path):
    def write(settings, api_key=""):
        path = tmp_path / "sglang.service"
        path.write_text(unit_file(settings, KIMI, api_key, "sglang"))
        return path

    return write


@pytest.mark.slow
def test_systemd_reads_back_the_launchs_own_flags_whatever_they_hold(write, recipe, tmp_path):
    python = make_environment(tmp_path / "my 100% env")
    env = {f"V{number}": text for number, text in enumerate(ODD)}
    settings = recipe(python=python, args=shlex.join(["--odd", *ODD]), env=env, port=8000)
    path = write(settings)
    words, variables = command_and_environment(path)
    flags = Command(settings, KIMI, "").flags
    assert words == [python, "-m", "sglang.launch_server", *flags, "--port", "8000"]
    assert variables.items() >= env.items()
    assert '"$$HOME" "$${HOME}"' in path.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["sglang", "vllm"])
def test_a_unit_holds_no_key_and_will_not_start_without_one(write, recipe, backend):
    path = write(recipe(backend=backend, unit="kimi", bind="0.0.0.0"), KEY)
    assert "s3cret" not in path.read_text()
    assert "\nEnvironmentFile=%E/draftset/kimi.env\n" in path.read_text()
    words, variables = command_and_environment(path)
    started = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=30)
    assert (started.returncode, started.stderr) == (1, f"{backend.upper()}_API_KEY is not set\n")


@pytest.mark.slow
def test_in_a_user_unit_a_tilde_is_home(write, recipe):
    path = write(recipe(unit_scope="user", model_path="~/w", args="--config=~/c.yaml"))
    words, _ = command_and_environment(path)
    assert {f"{Path.home()}/w", f"--config={Path.home()}/c.yaml"} <= set(words)
    assert "User=" not in path.read_text() and "WantedBy=default.target" in path.read_text()


def test_a_system_units_account_outlasts_its_logins(recipe):
    line = "\nExecStartPre=-+loginctl enable-linger ann\n"
    assert line in unit_file(recipe(), KIMI, "", "ann")
    assert "loginctl" not in unit_file(recipe(unit_scope="user"), KIMI, "", "ann")


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"python": ""}, "full path"),
        ({"python": "python3"}, "full path"),
        ({"python": "/it's/python"}, "no quote"),
        ({"model_path": "~/w"}, "unit_scope: user"),
        ({"model": {"id": "a\nUser=root"}}, "control character"),
        ({"bind": "0.0.0.0"}, "api_key_env"),
    ],
)
def test_a_unit_that_would_not_work_is_not_written(write, recipe, settings, fix):
    with pytest.raises(InputError, match=fix):
        write(recipe(**settings))
