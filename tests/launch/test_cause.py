import re

import pytest

from draftset.launch.cause import cause_of_death
from tests.launch.conftest import KEY
from tests.launch.logs import PARENT_COMPLAINS, rank_fails, record, traceback

HARMLESS = record("Could not load an optional kernel") + traceback("ImportError: harmless")
BUSY = record("Decode batch, #running-req: 256")
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"


def cause(log):
    """The lines under the first heading, which must announce a cause."""
    told = re.match(r"Its log gives this cause:\n((?:  .*\n)+)", cause_of_death(log, KEY))
    return [line.strip() for line in told[1].splitlines()]


def test_the_first_fatal_error_is_shown_with_its_last_calls_and_the_way_to_the_rest():
    log = HARMLESS + rank_fails("ValueError: too big") + PARENT_COMPLAINS
    assert cause_of_death(log, "").split("\n") == [
        "Its log gives this cause:",
        "  ValueError: too big",
        "The last calls:",
        '  File "/env/sglang/step17.py", line 1, in run',
        "    call()",
        '  File "/env/sglang/step18.py", line 1, in run',
        "    call()",
        '  File "/env/sglang/step19.py", line 1, in run',
        "    call()",
        "See more of the log with: draftset server logs RECIPE --lines 300",
    ]


def test_an_error_that_eight_ranks_log_is_shown_once():
    log = "".join(rank_fails("ValueError: too big", rank) for rank in range(8))
    assert cause_of_death(log + PARENT_COMPLAINS, "").count("too big") == 1


def test_the_rank_that_failed_first_is_believed_over_those_that_lost_it():
    log = rank_fails("ValueError: too big", 5) + BUSY + rank_fails("RuntimeError: peer closed")
    assert cause(log) == ["ValueError: too big"]


def test_after_hours_of_log_the_cause_is_not_a_failed_request_or_a_logged_prompt():
    prompt = record("Receive: text='[x] Scheduler hit an exception: why?'")
    log = BUSY * 20_000 + traceback("KeyError: a request's") + prompt + BUSY * 50
    assert cause(log + rank_fails("RuntimeError: CUDA error")) == ["RuntimeError: CUDA error"]


@pytest.mark.parametrize("entry", ["<frozen runpy>", "<string>", "/env/bin/sglang"])
def test_an_error_of_the_parents_own_is_the_cause(entry):
    log = HARMLESS + traceback("OSError: no config.json", entry) + "SGLang exited with status 1"
    assert cause(log) == ["OSError: no config.json"]


def test_a_child_that_fails_before_it_can_log_is_the_cause():
    log = "Process SpawnProcess-1:\n" + traceback("AssertionError: one node") + PARENT_COMPLAINS
    assert cause(log) == ["AssertionError: one node"]


@pytest.mark.parametrize("blank", ["\n\n", "\n"], ids=["file", "journal"])
@pytest.mark.parametrize(
    "log",
    [
        rank_fails("MemoryError: full") + CHAIN + traceback("Exception: no graph\nTry less."),
        traceback("MemoryError: full")
        + CHAIN
        + traceback("Exception: no graph\nTry less.", "<string>"),
    ],
    ids=["rank", "parent"],
)
def test_a_chained_error_keeps_its_advice_and_its_origin(log, blank):
    told = cause_of_death(re.sub("\n\n+", blank, HARMLESS + log), "")
    assert "\n  Exception: no graph\n  Try less.\nIt followed from:\n  MemoryError: full\n" in told


@pytest.mark.parametrize(
    "line",
    [
        "Fatal Python error: Segmentation fault\n",
        "terminate called after throwing an instance of 'c10::Error'\n",
        record("Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)"),
    ],
)
def test_a_crash_or_a_hang_with_no_traceback_is_the_cause(line):
    warning = record("Scheduler watchdog timeout (self.watchdog_timeout=9, self.soft=True)")
    assert cause(HARMLESS + warning + line + PARENT_COMPLAINS) == [line.strip()]


def test_a_killed_rank_is_shown_with_its_exit_code_and_not_the_parents_traceback():
    told = cause_of_death(PARENT_COMPLAINS.replace("code: 1", "code: -9"), "")
    assert "Exit code: -9" in told and "dmesg" in told and "EOFError" not in told


def test_a_rank_that_ended_with_no_traceback_is_shown_with_its_last_words():
    told = cause_of_death("sh: exec: numactl: not found\n" + PARENT_COMPLAINS, "")
    assert "Just before that:\n  sh: exec: numactl: not found\n" in told


def test_a_kill_that_left_no_error_gives_the_end_of_the_log():
    told = cause_of_death(HARMLESS + BUSY * 40 + "SGLang exited with status 137\n", "")
    assert told.startswith("Its log ends:\n") and told.count("Decode batch") == 29
    assert "status 137" in told and "dmesg" in told and "harmless" not in told


def test_memory_is_not_blamed_when_sglang_killed_itself_after_an_error():
    log = rank_fails("ValueError: too big") + "Killed\nSGLang exited with status 137\n"
    assert "dmesg" not in cause_of_death(log, "")


def test_a_cause_shows_no_key():
    log = rank_fails(f"ValueError: {KEY} api_key='other'")
    assert cause(log) == ["ValueError: <key> api_key=<key>"]


def test_a_log_that_is_empty_or_cut_anywhere_still_gives_an_account():
    log = rank_fails("MemoryError: full") + CHAIN + traceback("Exception: no graph", "<string>")
    for cut in range(0, len(log), 37):
        for piece in (log[:cut], log[cut:]):
            assert cause_of_death(piece, "").startswith("Its log ")
