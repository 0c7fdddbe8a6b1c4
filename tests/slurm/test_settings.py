"""What a recipe may say of Slurm, and the script that it gives. No cluster is needed."""

import pytest
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.recipe.loading import load_recipe
from draftset.recipe.slurm import SlurmSettings
from tests.rig.project import command


def time_written(tmp_path, text):
    (tmp_path / "r.yaml").write_text(f"model: a/b\nserver:\n  slurm:\n    time: {text}\n")
    return load_recipe(tmp_path / "r.yaml").server.slurm


def directives(site):
    lines = site.describe().splitlines()
    return [line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH ")][1:]


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("4h", 4),
        ("04:00:00", 4),
        ("4:30:00", 4.5),
        ("1-00:00:00", 24),
        ("1-12", 36),
        ("0-1:30", 1.5),
    ],
)
def test_a_time_is_read_in_our_spelling_and_in_slurms(tmp_path, text, hours):
    slurm = time_written(tmp_path, text)
    assert slurm.time == hours * 3600
    assert SlurmSettings.model_validate_json(slurm.model_dump_json()) == slurm


@pytest.mark.parametrize("text", ["240", "'240'", "1.5", "4:00", "30s", "00:00:00", "soon"])
def test_a_time_that_could_be_misread_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"(?s)r\.yaml:4.*write"):
        time_written(tmp_path, text)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ("--qos high -p gpu", "`partition`"),
        (["--exclusive", "--part=gpu"], "`partition`"),
        ("-N2", "`nodes`"),
        ("--gpus=8", "server.gpus"),
        ("--array=1-8", "server.replicas"),
        ("--output x.log", "server logs"),
        ("--requeue", "replaced at once"),
        ("--job-name=mine", "find its jobs"),
        ("qos=high", "not an option"),
        ("--comment='a\n#SBATCH -N9'", "control characters"),
    ],
)
def test_an_option_that_would_undo_ours_is_refused_with_the_fix(options, fix):
    with pytest.raises(ValidationError, match=fix):
        SlurmSettings(options=options)


@pytest.mark.parametrize(
    ("server", "fix"),
    [
        ({"ssh": ["a.example", "b.example"]}, "name only one"),
        ({"unit": "sglang"}, "no systemd unit"),
        ({"args": "--nnodes 2"}, "server.slurm.nodes"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "Slurm chooses"),
        ({"slurm": {"options": "--gres=gpu:h100:8"}}, "8 GPUs on each node"),
        ({"slurm": {"options": "--container-mounts=/a:/a"}}, "name it in `container`"),
    ],
)
def test_settings_that_do_not_go_with_slurm_are_refused(site, server, fix):
    with pytest.raises(InputError, match=fix):
        site(**server).describe()


def test_the_script_asks_for_what_the_recipe_says(site):
    options = ["--exclusive --qos high", "-C a|b", "-x n9", "--gres=scratch:10"]
    slurm = {"partition": "gpu", "account": "ml", "time": "25h30s", "nodes": 2, "options": options}
    assert directives(site(args="--tp 16", slurm=slurm)) == [
        *("--partition=gpu", "--account=ml", "--time=1-01:01:00", "--nodes=2"),
        *("--ntasks-per-node=1", "--gres=scratch:10,gpu:8", "--exclude=n9", "--no-requeue"),
        *("--exclusive", "--qos=high", '"-Ca|b"'),
    ]


@pytest.mark.parametrize(
    ("server", "asked"),
    [
        ({}, ["--gres=gpu:1"]),
        ({"gpus": 0}, []),
        ({"gpus": 8, "slurm": {"options": "--gres gpu:h100:8"}}, ["--gres=gpu:h100:8"]),
        ({"gpus": 8, "slurm": {"options": "--gpus-per-node=8"}}, ["--gpus-per-node=8"]),
    ],
)
def test_gpus_are_asked_for_once(site, server, asked):
    assert [each for each in directives(site(**server)) if "gpu" in each] == asked


def test_without_slurms_commands_a_launch_is_refused_and_its_teardown_is_quiet(
    site, program, caplog
):
    program("squeue", "echo 'sh: squeue: not found' >&2; exit 127")
    with pytest.raises(InputError, match=r"(?s)needs sbatch.*login node"):
        site().open()
    assert not site().down() and not caplog.text


@pytest.mark.slow
def test_a_dry_run_prints_the_script_with_no_secret_and_asks_no_cluster(
    project, program, monkeypatch, tmp_path
):
    for name in ("sbatch", "squeue", "scontrol", "scancel"):
        program(name, f"touch {tmp_path}/asked")
    monkeypatch.setenv("MY_KEY", "s3cret")
    server = {"slurm": {"time": "4h"}, "api_key_env": "MY_KEY", "env": {"HF_TOKEN": "hf_s3cret"}}
    project.set(server=server).prompts("chat", 3)
    result = command("run", project.recipe, "--dry-run")
    assert result.status == 0 and "\n#SBATCH --time=04:00:00\n" in result.out
    assert "python3 " in result.out and "HF_TOKEN" in result.out and "s3cret" not in result.text
    assert not (tmp_path / "asked").exists()
