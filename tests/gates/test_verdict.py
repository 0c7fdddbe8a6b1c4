import numpy as np
import pytest

from draftset.families.table import FAMILIES
from draftset.gates.verdict import Rules
from draftset.records import Call, Reply, ToolCall, View
from tests.families.models import TOOLS

CLOSE, CALL = 1, 2
RULES = Rules(FAMILIES["kimi_k2"], CLOSE, CALL)
PING = ToolCall("ping", "{}")
PASSAGE = " ".join(f"Step {n} follows from the one before." for n in range(10))


def reply(view, finish="stop", ids=(10, 11, 12, CLOSE, 13, 14)):
    return Reply(finish, np.array([9], np.int32), np.array(ids, np.int32), view)


def verdict(*reply_fields, thinking=True, **more):
    return RULES.verdict(Call([], TOOLS, {}, {}, thinking, 100), reply(*reply_fields, **more))


@pytest.mark.parametrize(
    ("view", "reason"),
    [
        (View("hm", "yes"), ""),
        (View("hm", "", (PING,)), ""),
        (View(" \n", "yes"), "empty_reasoning"),
        (View("", "hm</think>yes"), "empty_reasoning"),
        (View("<think>hm", "yes"), "leaked_marker"),
        (View("hm", "yes</think>no"), "leaked_marker"),
        (View("hm<|tool_call_begin|>", "yes"), "leaked_marker"),
        (View("hm", "<|tool_call_end|>"), "leaked_marker"),
        (View("hm", " "), "empty_answer"),
        (View("hm", "", (PING, ToolCall("pong", "{}"))), "bad_tool_call"),
        (View("hm", "", (ToolCall("ping", "{"),)), "bad_tool_call"),
        (View("hm", "", (ToolCall("ping", "[]"),)), "bad_tool_call"),
        (View("hm", "", (ToolCall("ping", '{"a":' * 5000),)), "bad_tool_call"),
        (View("hm", f"{PASSAGE}\n\n{PASSAGE}"), "repetition"),
        (View("hm", f"{PASSAGE}\n\nWith the typo mended:\n\n{PASSAGE}"), ""),
        (View(PASSAGE, PASSAGE), ""),
    ],
)
def test_a_finished_reply_is_judged_by_its_fields(view, reason):
    assert verdict(view) == reason


def test_no_reasoning_is_asked_for_with_thinking_off():
    assert verdict(View("", "yes"), thinking=False) == ""
    assert verdict(View("", "hm</think>yes"), thinking=False) == "leaked_marker"


@pytest.mark.parametrize(
    "view",
    [
        View("cut mid-thou"),
        View("hm", "<|tool_calls_section_begin|><|tool_call_begin|>functions.pi"),
        View("hm", "", (ToolCall("ping", '{"a'),)),
    ],
)
def test_a_cut_reply_is_not_blamed_for_what_the_cut_took(view):
    assert verdict(view, "length", ids=(10, CLOSE, CALL, 11)) == ""
    assert verdict(view, "stop", ids=(10, CLOSE, CALL, 11)) != ""


def test_a_call_that_is_in_the_tokens_and_not_in_the_fields_rejects_the_reply():
    two_calls = (10, CLOSE, CALL, 11, CALL, 12)
    assert verdict(View("hm", "", (PING, PING)), ids=two_calls) == ""
    assert verdict(View("hm", "", (PING,)), ids=two_calls) == "bad_tool_call"
    assert verdict(View("hm", "One moment."), ids=two_calls) == "bad_tool_call"


def test_a_reply_without_tokens_is_never_kept():
    assert verdict(View(), "length", ids=(), thinking=False) == "empty_answer"


@pytest.mark.parametrize(
    ("finish", "reason"), [("error", "error"), ("crash", "error"), ("too_long", "too_long")]
)
def test_a_call_without_a_reply_carries_its_cause(finish, reason):
    assert verdict(View(), finish, ids=()) == reason


def test_reasoning_is_counted_up_to_its_marker_or_else_by_its_share_of_the_text():
    assert RULES.reasoning_tokens(reply(View("hm", "yes"))) == 3
    assert RULES.reasoning_tokens(reply(View("cut"), "length", ids=range(10, 20))) == 10
    assert RULES.reasoning_tokens(reply(View("", "yes"))) == 0


def test_other_markers_make_other_rules_so_stored_verdicts_are_worked_out_again():
    others = Rules(FAMILIES["qwen3"], CLOSE, CALL), Rules(RULES.family, CLOSE, None)
    assert len({rules.digest for rules in (RULES, *others)}) == 3
