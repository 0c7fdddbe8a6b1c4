"""What the terminal shows."""

import io
import subprocess
import sys

import pytest
from rich.console import Console

from draftset.cli.tables import accounts_table, progress_table
from draftset.generation.progress import Progress
from draftset.pipeline.state import RunState
from tests.report.accounts import account
from tests.rig.project import command
from tests.rig.releases import fill_store, some_reply

NAME = "B1_glaive_function_calling_v2_with_tools"


def shown(table):
    console = Console(file=io.StringIO(), width=80)
    console.print(table)
    return console.file.getvalue()


def test_no_name_or_number_is_broken_at_80_columns():
    large = account().model_copy(update=dict.fromkeys(["read", "kept", "rows"], 2_000_000))
    busy = Progress(total=2_000_000, done=1_234_567, tokens_per_second=850_000, seconds_left=9e4)
    accounts, progress = shown(accounts_table({NAME: large})), shown(progress_table({NAME: busy}))
    assert accounts.splitlines()[2] == progress.splitlines()[2] == NAME
    assert len(accounts.splitlines()) == len(progress.splitlines()) == 4
    assert accounts.count("2,000,000") == 3 and "1,234,567/2,000,000" in progress


def test_a_run_that_was_killed_has_no_speed_and_no_time_left(project):
    project.store.create()
    busy = Progress(total=500, done=100, tokens_per_second=7777, seconds_left=252)
    state = RunState(token="t", started=1, updated=2, progress={"a": busy})
    project.store.folder.write("run.json", state.model_dump_json().encode())
    said = command("status", project.output).out
    assert "died" in said and "100/500" in said
    assert "7,777" not in said and "4 min" not in said


def test_one_of_a_thing_is_singular(project):
    project.prompts("a", 1)
    fill_store(project, lambda conversation, turn: (some_reply(conversation, turn), "length"))
    project.publish()
    assert "context: 1 reply." in project.summary
    assert "1 row," in project.summary
    assert "(1 row)" in command("status", project.output).out


@pytest.mark.parametrize("words", [["run", "r.yaml"], ["publish", "out"], ["import", "old.jsonl"]])
def test_a_command_speaks_before_it_loads_any_heavy_library(words, tmp_path):
    script = "import sys; sys.modules['pyarrow'] = None\n"
    script += "from draftset.cli.app import main; main()"
    argv = [sys.executable, "-c", script, *words]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("Loading") and "ModuleNotFoundError" in done.stderr
