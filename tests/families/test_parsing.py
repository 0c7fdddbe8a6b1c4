import json
import random
import urllib.request
from itertools import pairwise
from urllib.error import HTTPError

import msgspec
import pytest

from draftset.families.parsing import parse_reply
from draftset.families.table import FAMILIES
from draftset.records import View
from tests.families.models import CALLS, TOOLS, WEATHER, WRITERS, calls_in
from tests.rig.processes import LOOPBACK
from tests.rig.sglang import VERSIONS

every_family = pytest.mark.parametrize("name", WRITERS)


def parse(name, text, mid_thought=False):
    return parse_reply(FAMILIES[name], text, TOOLS, mid_thought=mid_thought)


def test_every_family_that_parses_calls_is_tried_here():
    assert set(WRITERS) == {name for name in FAMILIES if FAMILIES[name].tool_call_pattern}


@pytest.mark.parametrize(
    ("text", "mid_thought", "view"),
    [
        ("hm</think>yes", True, View("hm", "yes")),
        ("\n<think>\nhm\n</think>\n\nyes", False, View("hm", "yes")),
        ("still thinking", True, View("still thinking", "")),
        ("yes", False, View("", "yes")),
        ("hm</think>yes</think>no", True, View("hm", "yes</think>no")),
        ("say <think> and </think>", False, View("", "say <think> and </think>")),
    ],
)
def test_only_an_opened_thought_ends_and_at_its_first_marker(text, mid_thought, view):
    assert parse("qwen3", text, mid_thought) == view


@every_family
@pytest.mark.parametrize("case", CALLS)
def test_calls_come_out_in_order_with_the_types_that_the_tool_declares(name, case):
    view = parse(name, "One moment.\n" + WRITERS[name](CALLS[case]))
    assert (view.content, calls_in(view)) == ("One moment.", CALLS[case])


@every_family
def test_a_call_cut_anywhere_is_never_half_parsed(name):
    text, family = WRITERS[name](CALLS["parallel"]), FAMILIES[name]
    for end in range(len(family.tool_markers[0]), len(text)):
        view = parse(name, text[:end])
        assert calls_in(view) == CALLS["parallel"][: len(view.tool_calls)]
        assert view.tool_calls or view.content == text[:end].strip()


@pytest.mark.parametrize("name", ["qwen3_5", "glm4_7", "minimax_m2"])
def test_an_argument_left_open_spoils_the_call_instead_of_vanishing(name):
    closer = "</arg_value>" if name == "glm4_7" else "</parameter>"
    (call,) = parse(name, WRITERS[name]([WEATHER]).replace(closer, "", 1)).tool_calls
    with pytest.raises(json.JSONDecodeError):
        json.loads(call.arguments)


@pytest.mark.parametrize("value", ['"\\ud800"', "NaN", "1e999", "[" * 5000, "9" * 5000, "three"])
def test_a_value_that_json_cannot_hold_stays_text(value):
    view = parse("qwen3_5", WRITERS["qwen3_5"]([("get_weather", {"days": value})]))
    assert msgspec.json.decode(view.tool_calls[0].arguments) == {"days": value}


@every_family
def test_no_damage_to_a_reply_breaks_the_parser_or_hides_a_call(name):
    family, chance = FAMILIES[name], random.Random(name)
    whole = WRITERS[name](CALLS["parallel"])
    for _ in range(300):
        start, end = sorted(chance.sample(range(len(whole)), 2))
        patch = chance.choice(["", whole[start:end] * 2, *family.tool_markers, '"', "\\ud800", "}"])
        text = whole[:start] + patch + whole[chance.choice([start, end]) :]
        view = parse(name, text)
        msgspec.json.encode(view)
        leaks = any(marker in view.content for marker in family.tool_markers)
        if family.call_marker != "<minimax:tool_call>":
            assert leaks or len(view.tool_calls) == text.count(family.call_marker), text


@pytest.mark.slow
@pytest.mark.parametrize("name", {FAMILIES[n].tool_call_pattern: n for n in WRITERS}.values())
def test_a_reply_that_loops_inside_a_call_does_not_stall_the_parser(name):
    """Four times the length of a 16K-token reply: quadratic patterns take minutes over these."""
    whole = WRITERS[name]([("get_weather", {"city": "Oslo"})])
    tags = [at for at, character in enumerate(whole) if character == "<"]
    for start, end in pairwise(tags):
        for loop in (whole[:end], whole[start:end], whole[start:end].partition(">")[0], "a", " "):
            text = whole[:end] + loop * (250_000 // len(loop))
            assert not parse(name, text).tool_calls or end == tags[-1]


def post(server, path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(server.url + path, json.dumps(body).encode(), headers)
    with LOOPBACK.open(request, timeout=60) as response:
        return json.load(response)


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
@every_family
def test_calls_parse_as_sglang_parses_them(sglang, version, name, request):
    parser = FAMILIES[name].tool_call_parser
    if (version, parser) == ("1.0.1", "glm47"):
        reason = "this parser reads a tool's `strict`, which only the chat endpoint's tools have"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=HTTPError, strict=True))
    for calls in CALLS.values():
        for before in ("", "One moment.\n"):
            text = before + WRITERS[name](calls)
            asked = {"text": text, "tool_call_parser": parser, "tools": TOOLS}
            theirs, ours = post(sglang(version), "/parse_function_call", **asked), parse(name, text)
            their_calls = [(c["name"], json.loads(c["parameters"])) for c in theirs["calls"]]
            assert (ours.content, calls_in(ours)) == (theirs["normal_text"].strip(), their_calls)


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].think_close])
def test_reasoning_splits_as_sglang_splits_it(sglang, version, name):
    parser = FAMILIES[name].reasoning_parser
    for text in ("hm</think>yes", "\nhm\n\nso\n</think>\n\nyes\n", "cut sho", "</think>yes"):
        asked = {"text": "<think>" + text, "reasoning_parser": parser}
        theirs = post(sglang(version), "/separate_reasoning", **asked)
        view = View((theirs["reasoning_text"] or "").strip(), (theirs["text"] or "").strip())
        assert parse(name, text, mid_thought=True) == view


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_sglang_leaves_none_of_the_markers_of_gpt_oss_in_a_sound_reply(sglang, version):
    family, server = FAMILIES["gpt_oss"], sglang(version)
    thought = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
    asked = {"reasoning_parser": family.reasoning_parser}
    plain = post(
        server, "/separate_reasoning", text=f"{thought}<|channel|>final<|message|>yes", **asked
    )
    assert (plain["reasoning_text"], plain["text"]) == ("hm", "yes")
    call = "<|channel|>commentary to=functions.ping<|constrain|>json<|message|>{}<|call|>"
    rest = post(server, "/separate_reasoning", text=thought + call, **asked)["text"]
    asked = {"tool_call_parser": family.tool_call_parser, "tools": TOOLS}
    parsed = post(server, "/parse_function_call", text=rest, **asked)
    assert (parsed["normal_text"], [each["name"] for each in parsed["calls"]]) == ("", ["ping"])
