"""What differs between the backends. tests/test_real_vllm.py launches the real vLLM."""

from itertools import chain

import pytest

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.families.table import PLAIN, family_named
from draftset.launch.backends import VLLM
from draftset.launch.box import Box
from draftset.launch.cause import cause_of_death
from draftset.launch.command import Command
from draftset.launch.places import Places
from draftset.launch.sites import site_for
from draftset.launch.unit_file import unit_file
from tests.launch.conftest import KEY, KIMI, command_lines, make_environment, served
from tests.launch.logs import traceback, vllm_record

QWEN = family_named("qwen3_thinking")


def test_vllm_gets_its_own_command_and_its_own_names_for_the_parsers(recipe):
    command = Command(recipe(backend="vllm", model_path="/w", args="-tp 8"), QWEN, "")
    assert " ".join([*command.entry, *command.flags]) == (
        "-m vllm.entrypoints.cli.main serve /w --served-model-name acme/tiny "
        "--reasoning-parser qwen3 --tool-call-parser hermes --enable-auto-tool-choice "
        "-tp 8 --host 127.0.0.1"
    )


@pytest.mark.parametrize("family", [QWEN, PLAIN], ids=lambda family: family.name)
def test_a_tool_parser_in_args_is_switched_on_and_replaces_the_familys(recipe, family):
    flags = Command(recipe(backend="vllm", args="--tool_call_parser mine"), family, "").flags
    assert "--enable-auto-tool-choice" in flags and "--tool-call-parser" not in flags


def test_without_a_tool_parser_vllm_is_not_told_to_use_one(recipe):
    assert "--enable-auto-tool-choice" not in Command(recipe(backend="vllm"), PLAIN, "").flags


def test_a_family_with_only_sglangs_names_needs_vllms_in_args(recipe):
    own = Family(name="mine", reasoning_parser="deepseek-r1")
    with pytest.raises(InputError, match="does not name vLLM's reasoning parser"):
        site_for(recipe(backend="vllm"), own, "").add("the server")
    named = recipe(backend="vllm", args="--reasoning-parser deepseek_r1")
    assert "deepseek-r1" not in site_for(named, own, "").describe()


def test_vllms_unit_has_nothing_of_sglang(recipe):
    unit = unit_file(recipe(backend="vllm", python="/env/bin/python"), KIMI, "s3cret")
    assert "sglang" not in unit.lower() and "s3cret" not in unit
    assert all(part in unit for part in ("User=vllm", "--port 8000", "VLLM_API_KEY", "vllm.env"))
    assert "port 8000" in site_for(recipe(backend="vllm", unit="a"), KIMI, "").describe()


@pytest.mark.slow
def test_vllm_is_launched_over_ssh_with_its_key_on_no_command_line(gpu_box, launcher):
    remote = launcher(KEY, backend="vllm", ssh=gpu_box.host)
    started = served(remote.up())
    assert (started["model_tag"], started["enable_auto_tool_choice"]) == ("acme/tiny", True)
    assert (started["env"]["VLLM_API_KEY"], started["api_key"]) == (KEY, None)
    assert not [line for line in command_lines() if "s3cret" in line]
    assert remote.down()


@pytest.mark.slow
def test_an_environment_without_the_backend_is_refused_with_the_others_name(launcher, tmp_path):
    python = make_environment(tmp_path / "env", with_servers=False)
    with pytest.raises(InputError, match=r"(?s)vLLM is not installed.*backend to sglang"):
        launcher(backend="vllm", python=python).up()


@pytest.mark.slow
def test_sglang_with_a_draft_and_its_own_48_slots_is_warned_of(launcher, caplog):
    launcher(args="--speculative-algorithm EAGLE3").up()
    assert "add --max-running-requests" in caplog.text


def test_the_first_of_vllms_workers_to_fail_is_read_from_between_the_others():
    first, second = (
        vllm_record(f"Worker_TP{rank}", f"WorkerProc failed to start.\n{traceback(error)}")
        for rank, error in enumerate(["ValueError: too big", "RuntimeError: peer closed"])
    )
    parent = vllm_record("EngineCore", f"EngineCore failed to start.\n{traceback('Exception')}")
    log = "".join([*chain(*zip(first, second, strict=True)), *parent])
    told = cause_of_death(log, "", VLLM)
    assert told.startswith("Its log gives this cause:\n  ValueError: too big\nThe last calls:")


def test_an_error_that_vllms_front_end_did_not_catch_is_shown_without_its_prefix():
    lines = traceback("ValueError: no config.json", entry="<frozen runpy>").splitlines(True)
    log = "".join(f"(APIServer pid=7) {line}" for line in lines) + "vLLM exited with status 1\n"
    told = cause_of_death(log, "", VLLM)
    assert told.startswith("Its log gives this cause:\n  ValueError: no config.json\nThe last")


def test_sglangs_row_gives_the_digest_under_which_running_servers_were_filed(recipe):
    settings = recipe(
        python="/env/bin/python", model={"id": "a:b", "trust_remote_code": True}, args="--tp-size 8"
    )
    assert Places(Command(settings, KIMI, "s3cret"), Box(""), "s3cret").settings == (
        "1e9aff88ad6be4a5fef5220f66b01ad33fa5c7348888b02feacd7d6277e3d2a4"
    )
