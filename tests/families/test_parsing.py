import json
import random
import re
import subprocess
import urllib.request
from itertools import pairwise, product
from pathlib import Path
from urllib.error import HTTPError

import msgspec
import pytest

from draftset.families.parsing import parse_reply
from draftset.families.table import FAMILIES
from draftset.records import View
from tests.families.models import CALLS, TOOLS, WEATHER, WRITERS, calls_in, k3_reply, k3_tag
from tests.rig import needs
from tests.rig.processes import LOOPBACK
from tests.rig.sglang import VERSIONS

every_family = pytest.mark.parametrize("name", WRITERS)

TOO_NEW_FOR_0_5_9 = ("kimi_k3", "minimax_m3", "gemma4", "nemotron_3", "mistral", "mistral_thinking")
ONLY_ON_THEIR_OWN_SERVER = ("deepseek_v4", "deepseek_v4_1")  # the parse endpoints refuse these


def on_each_sglang(names):
    pairs = product(VERSIONS, (name for name in names if name not in ONLY_ON_THEIR_OWN_SERVER))
    known = [(v, name) for v, name in pairs if v != "0.5.9" or name not in TOO_NEW_FOR_0_5_9]
    return pytest.mark.parametrize(("version", "name"), known)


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


@pytest.mark.parametrize(
    ("name", "closer"),
    [
        ("qwen3_5", "</parameter>"),
        ("glm4_7", "</arg_value>"),
        ("minimax_m2", "</parameter>"),
        ("minimax_m3", "]<]minimax[>[</city>"),
        ("minimax_m3", "]<]minimax[>[<city>"),
        ("deepseek_v4", "</｜DSML｜parameter>"),
        ("kimi_k3", "<|close|>argument<|sep|>"),
        ("gemma4", '<|"|>'),
    ],
)
def test_an_argument_left_open_spoils_the_call_instead_of_vanishing(name, closer):
    (call,) = parse(name, WRITERS[name]([WEATHER]).replace(closer, "", 1)).tool_calls
    with pytest.raises(json.JSONDecodeError):
        json.loads(call.arguments)


@pytest.mark.parametrize("name", ["deepseek_v4", "kimi_k3", "gemma4"])
def test_where_the_model_says_what_is_text_it_is_believed_over_the_schema(name):
    calls = [("get_weather", {"city": 42, "days": "3", "note": "{a:1,b:[2]}"})]
    assert calls_in(parse(name, WRITERS[name](calls))) == calls


@pytest.mark.parametrize("name", WRITERS)
def test_empty_values_keep_their_types(name):
    calls = [("run_code", {"code": "", "env": {}, "tags": []})]
    assert calls_in(parse(name, WRITERS[name](calls))) == calls


@pytest.mark.parametrize(("name", "opener"), [("minimax_m3", "]<]minimax[>[<a>"), ("gemma4", "[")])
def test_arguments_nested_without_end_spoil_the_call(name, opener):
    text = WRITERS[name]([("get_weather", {"days": 7})]).replace("7", opener * 5000)
    assert not parse(name, text).tool_calls[0].arguments.startswith("{")


def test_deepseek_v4_may_write_a_call_without_arguments_as_one_tag():
    text = '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="ping"/>\n</｜DSML｜tool_calls>'
    assert calls_in(parse("deepseek_v4", text)) == [("ping", {})]


def test_kimi_k3s_answer_loses_its_frame_once():
    assert parse("kimi_k3", k3_reply("yes"), mid_thought=True) == View("hm", "yes")
    without_thought = "yes<|close|>response<|sep|><|close|>message<|sep|>"
    assert parse("kimi_k3", without_thought) == View("", "yes")
    twice = parse("kimi_k3", k3_reply(k3_tag("response", "yes")), mid_thought=True)
    assert twice.content == k3_tag("response", "yes")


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
    tags = [at for at, character in enumerate(whole) if character in "<["]
    call_end = re.search(FAMILIES[name].tool_call_pattern, whole, re.DOTALL).end()
    for start, end in pairwise(tags):
        for loop in (whole[:end], whole[start:end], whole[start:end].partition(">")[0], "a", " "):
            text = whole[:end] + loop * (250_000 // len(loop))
            assert not parse(name, text).tool_calls or end >= call_end


def post(server, path, **body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(server.url + path, json.dumps(body).encode(), headers)
    with LOOPBACK.open(request, timeout=60) as response:
        return json.load(response)


@pytest.mark.slow
@on_each_sglang(WRITERS)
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
@on_each_sglang([name for name in FAMILIES if FAMILIES[name].think_close])
def test_reasoning_splits_as_sglang_splits_it(sglang, version, name):
    family = FAMILIES[name]
    for text in ("hm</think>yes", "\nhm\n\nso\n</think>\n\nyes\n", "cut sho", "</think>yes"):
        text = text.replace("</think>", family.think_close)
        asked = {"text": family.before_thought + text, "reasoning_parser": family.reasoning_parser}
        theirs = post(sglang(version), "/separate_reasoning", **asked)
        view = View((theirs["reasoning_text"] or "").strip(), (theirs["text"] or "").strip())
        assert parse(name, text, mid_thought=True) == view


@pytest.mark.slow
def test_replies_of_deepseek_v4_read_as_sglangs_detectors_read_them():
    asked, ours = [], []
    for name, calls in product(ONLY_ON_THEIR_OWN_SERVER, [[], *CALLS.values()]):
        family = FAMILIES[name]
        text = "<think>hm</think>yes" + (f"\n\n{WRITERS[name](calls)}" if calls else "")
        asked.append([family.reasoning_parser, family.tool_call_parser, text, TOOLS])
        view = parse(name, text)
        ours.append([view.reasoning, view.content, [list(call) for call in calls_in(view)]])
    command = [needs.environment("sglang-1.0.1"), Path(__file__).with_name("sglang_detectors.py")]
    said = subprocess.check_output(command, input=json.dumps(asked), text=True)
    assert json.loads(said.splitlines()[-1]) == ours


@pytest.mark.slow
@pytest.mark.parametrize("calls", [[], CALLS["parallel"]])
def test_a_whole_reply_of_kimi_k3_reads_as_sglang_reads_it(sglang, calls):
    server, text = sglang("1.0.1"), k3_reply("yes", WRITERS["kimi_k3"](calls) if calls else "")
    split = post(server, "/separate_reasoning", text=text, reasoning_parser="kimi_k3")
    asked = {"text": split["text"], "tool_call_parser": "kimi_k3", "tools": TOOLS}
    theirs = post(server, "/parse_function_call", **asked)
    ours = parse("kimi_k3", text, mid_thought=True)
    assert (ours.reasoning, ours.content) == (split["reasoning_text"], theirs["normal_text"])
    assert calls_in(ours) == [(c["name"], json.loads(c["parameters"])) for c in theirs["calls"]]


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
