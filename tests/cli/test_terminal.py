"""What the terminal shows."""

import io
import subprocess
import sys

import pytest
from rich.console import Console

from draftset.cli.tables import ServersTable, accounts_table, progress_table
from draftset.generation.progress import Progress, ServerState, Stage
from draftset.pipeline.state import RunState
from draftset.tasks import pages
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


def many_servers():
    servers = [
        ServerState(name="", replica=f"job {n}", in_flight=250, limit=256, tokens_per_second=n)
        for n in range(2000, 2200)
    ]
    servers[150].stage, servers[150].absence = Stage.AWAY, "[red]It says\n\x1b[2J" + "so " * 40
    servers[70] = ServerState(name="job 2070", stage=Stage.QUEUED, detail="Priority")
    servers[99].tokens_per_second = 12
    return servers


def test_of_many_servers_those_that_need_attention_are_shown_and_the_rest_counted():
    head, _, *rows, rest = shown(ServersTable(many_servers(), 5, whole_notes=False)).splitlines()
    assert head == "200 servers: 198 in use, 1 queued, 1 away, 415,743 tokens/s"
    assert [row.split()[1] for row in rows] == ["2150", "2070", "2099", "2000"]
    assert "[red]It says \\x1b[2J" in rows[0] and rows[1].endswith("Priority")
    assert rest == "and 196 more, at 2,001 to 2,199 tokens/s"
    assert shown(ServersTable(many_servers(), 5, whole_notes=True)).count("so") == 40


def test_the_ui_lists_every_server_and_a_servers_words_stay_text():
    page = pages.servers(many_servers(), 0, "UTC", is_live=True)
    assert page.card.startswith("200 servers: 198 in use")
    assert page.data.count("| job ") == 200 and "[red]" not in page.data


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


@pytest.mark.parametrize("group", [[], ["server"]])
def test_the_list_of_commands_cuts_no_description_short(group):
    listed = command(*group, "--help").out.partition("Commands:")[2]
    assert "status" in listed and "..." not in listed
