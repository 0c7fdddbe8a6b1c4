import pytest
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.command import Command
from draftset.launch.sites import site_for
from draftset.launch.tail import readable
from draftset.recipe.server import ServerSettings
from tests.launch.conftest import KEY, KIMI


def test_the_familys_parsers_and_the_models_name_and_trust_are_added(recipe):
    settings = recipe(model={"trust_remote_code": True}, model_path="/w", args="--tp-size 8")
    assert " ".join(Command(settings, KIMI, "").flags) == (
        "--model-path /w --served-model-name acme/tiny --reasoning-parser kimi_k2 "
        "--tool-call-parser kimi_k2 --trust-remote-code --tp-size 8 --host 127.0.0.1"
    )


@pytest.mark.parametrize("args", ["--reasoning-parser auto", "--reasoning-parser=auto"])
def test_a_parser_in_args_replaces_the_familys(recipe, args):
    line = " ".join(Command(recipe(args=args), KIMI, "").flags)
    assert line.count("--reasoning-parser") == 1 and args in line


def test_a_family_without_parsers_adds_none(recipe):
    assert "parser" not in " ".join(Command(recipe(), Family(name="plain"), "").flags)


@pytest.mark.parametrize("args", ["--x 1 \\\n  --b 'x y'\n", "--x 1 \\ --b 'x y'"])
def test_flags_pasted_from_a_shell_script_lose_their_backslashes(recipe, args):
    assert Command(recipe(args=args), KIMI, "").flags[-6:-2] == ["--x", "1", "--b", "x y"]


def test_a_description_names_the_box_and_shows_no_secret(recipe):
    settings = recipe(ssh="gpu-box.example", env={"HF_TOKEN": "hf_s3cret"}, port=8000)
    described = site_for(settings, KIMI, KEY).describe()
    assert described.startswith("On gpu-box.example: ") and "--port 8000" in described
    assert "HF_TOKEN" in described and "s3cret" not in described


def test_a_recipe_that_only_attaches_has_no_launcher(recipe):
    assert site_for(recipe(python="", urls="http://gpu-box.example:8000"), KIMI, "") is None


def test_a_host_with_nothing_to_run_is_refused(recipe):
    with pytest.raises(InputError, match=r"server\.python"):
        site_for(recipe(python="", ssh="gpu-box.example"), KIMI, "")


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"args": "--api-key k"}, "api_key_env"),
        ({"args": "--api-k=k"}, "api_key_env"),
        ({"args": "--api_key k"}, "api_key_env"),
        ({"args": "--hf-token k"}, "hf auth login"),
        ({"args": "--host 0.0.0.0"}, "`bind`"),
        ({"args": "--port=1"}, "`port`"),
        ({"args": "--model /w"}, "`model_path`"),
        ({"args": "--x 'b"}, "no closing quotation"),
        ({"args": "--x 'b\nc'"}, "control characters"),
        ({"ssh": "-v"}, "one host"),
        ({"ssh": "gpu-box.example -p 22"}, "~/.ssh/config"),
        ({"ssh": ["a.example", "-v"]}, "one host"),
        ({"ssh": ["a.example", ""]}, "a list such as"),
        ({"ssh": {"a.example": 2}}, "a list such as"),
        ({"ssh": ["a.example", "a.example"]}, "use `replicas`"),
        ({"unit": "a b;"}, "unit's name"),
        ({"unit": "--all"}, "unit's name"),
        ({"env": {"A B": "c"}}, "variable's name"),
        ({"env": {"A": "b\nc"}}, "control characters"),
        ({"bind": "gpu-box.example"}, "not an address"),
    ],
)
def test_a_setting_that_cannot_be_launched_is_refused_with_the_fix(settings, fix):
    with pytest.raises(ValidationError, match=fix):
        ServerSettings(**settings)


def test_a_log_is_shown_without_keys_terminal_codes_or_overdrawn_bars():
    log = f"old\n\x1b[31mred\x1b[0m\x07\r\n10%\r100%\n{KEY} api_key='a\\'b', x=1\n{'y' * 600}\n"
    assert readable(log, 4, KEY).split("\n") == [
        "red",
        "100%",
        "<key> api_key=<key>, x=1",
        "y" * 500 + " ...",
    ]
