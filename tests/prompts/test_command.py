import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from draftset.cli.app import app
from draftset.errors import InputError
from tests.prompts.rows import numbered, say, write


def prompts(*arguments):
    return CliRunner().invoke(app, ["prompts", *arguments], catch_exceptions=False)


def test_conversations_go_to_stdout_and_skips_to_stderr():
    result = prompts(write("a.jsonl", '{"id": 0, "prompt": "é"}\ntorn'))
    assert json.loads(result.stdout) == {
        "sample_id": "0",
        "messages": [say("user", "é")],
        "tools": [],
    }
    assert result.stderr.startswith("a.jsonl:2: malformed") and result.exit_code == 0


def test_the_flags_that_a_refusal_names_do_the_job():
    write("a.tsv", "Hi\t7\n")
    with pytest.raises(InputError, match=r"--column prompt=NAME.*--no-header"):
        prompts("a.tsv")
    result = prompts("a.tsv", "--no-header", "--column", "prompt=1", "--column", "id=2")
    assert json.loads(result.stdout)["sample_id"] == "7"


@pytest.mark.parametrize("flags", [["--column", "ask"], ["--column=prompt=a", "--template={a}"]])
def test_a_wrong_flag_is_explained(flags):
    with pytest.raises(InputError, match=r"ROLE=NAME|only one"):
        prompts(write("a.jsonl", ["a"]), *flags)


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly():
    command = [sys.executable, "-m", "draftset", "prompts", write("a.jsonl", numbered(0, 20_000))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["sample_id"] == "0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
