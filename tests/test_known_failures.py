"""Failures of replies and masks that were reported against other tools and servers."""

import pytest

from draftset.errors import DraftsetError
from tests.families.models import model_with, real_template
from tests.ledger.talking import exchange, row, run, spans, supervised, text_of, user
from tests.rig import TINY_KIMI
from tests.rig.releases import fill_store
from tests.rig.scripted import Scripted

pytestmark = pytest.mark.slow

GATES = ("empty_reasoning", "leaked_marker", "empty_answer", "bad_tool_call", "repetition")
PASSAGE = " ".join(f"Step {n} follows from the one before." for n in range(10))


@pytest.fixture(scope="module")
def one_server():
    with Scripted() as server:
        yield server


@pytest.fixture(params=["1.0.1", "0.5.9"], ids=["chat", "native"])
def server(request, one_server, project):
    one_server.set(dialect=request.param, slots=8)
    one_server.clear_rules()
    one_server.forget()
    engine = "chat" if request.param == "1.0.1" else "native"
    project.set(server={"urls": [one_server.url], "engine": engine})
    return one_server


def asked(server):
    return [request for request in server.requests() if request["user"].startswith("Do ")]


def call(call_id):
    return (
        f"<|tool_calls_section_begin|><|tool_call_begin|>{call_id}"
        "<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>"
    )


# Masks


async def test_the_opener_stays_in_the_prompt_and_the_thought_is_supervised(project, server):
    """TorchSpec 115"""
    project.prompts("chat", ["Do it"])
    server.rule("Do it", text="r</think>a")
    (only,) = await run(project)
    prompt, reply = (text_of(project, ids) for _, ids in spans(only))
    assert (prompt.count("<think>"), reply) == (1, "r</think>a<|im_end|>")
    assert prompt.endswith("<think>")


async def test_no_emptied_thought_of_an_earlier_turn_is_supervised(project, server):
    """fw-ai/cookbook 386"""
    project.prompts("chat", [{"turns": ["Do it", "Do more"]}])
    server.rule("Do it", text="r1</think>a1")
    server.rule("Do more", text="r2</think>a2")
    rows = await run(project)
    assert "<think></think>a1" in text_of(project, rows[1]["input_ids"])
    assert [[text_of(project, ids) for ids in supervised(each)] for each in rows] == [
        ["r1</think>a1<|im_end|>"],
        ["r2</think>a2<|im_end|>"],
    ]


@pytest.mark.parametrize("thinking", [True, False])
async def test_a_row_is_the_very_ids_that_the_server_saw_and_sampled(project, server, thinking):
    """speculators 346; SpecForge 182 and 296"""
    project.prompts("chat", ["Do it"], sampling={"thinking": thinking})
    tokenizer = project.model.tokenizer
    letters = [tokenizer.single_id(letter) for letter in "the"]  # not how "the" is encoded
    server.rule("Do it", ids=letters + [tokenizer.single_id("</think>")] * thinking + letters)
    (only,), (request,) = await run(project), asked(server)
    assert spans(only) == [(False, request["prompt_ids"]), (True, request["output_ids"])]
    assert sum(only["loss_mask"]) == request["output_tokens"]


@pytest.mark.parametrize("thinking", [True, False])
def test_qwen3_rows_hold_the_prompt_as_served_and_supervise_the_thought(project, thinking):
    """speculators 346; SpecForge 182 and 296, on Qwen3's own template"""
    model = model_with(real_template("qwen3"), project.folder / "model")
    project.set(model={"id": str(model)}).prompts(
        "chat", ["Do it"], sampling={"thinking": thinking}
    )
    reply = "<think>\nr\n</think>\n\na" if thinking else "a"
    fill_store(project, lambda *_: reply)
    project.publish()
    prompt, sampled = (text_of(project, ids) for _, ids in spans(*project.rows()))
    assert prompt.endswith("assistant\n" if thinking else "assistant\n<think>\n\n</think>\n\n")
    assert sampled == reply + "<|im_end|>"


def test_the_mask_of_an_unknown_template_begins_where_generation_did(project):
    """Model-Optimizer 2049: a new model still defined an old one's markers, and did not use them"""
    template = (
        "{# <|im_middle|> <|tool_calls_section_begin|> #}"
        "{% for m in messages %}[{{ m.role }}] {{ m.content }} {% endfor %}[bot] <think>"
    )
    project.set(model={"id": str(model_with(template, project.folder / "model"))})
    project.prompts("chat", ["Do it"])
    fill_store(project, lambda *_: "r</think>a")
    project.publish()
    texts = [(on, text_of(project, ids)) for on, ids in spans(*project.rows())]
    assert texts == [(False, "[user] Do it [bot] <think>"), (True, "r</think>a<|im_end|>")]


def test_a_reply_with_no_token_to_supervise_makes_no_row(project):
    """SpecForge 392"""
    project.prompts("chat", ["Do it"], sampling={"thinking": False})
    fill_store(project, lambda *_: ("", "length"))
    with pytest.raises(DraftsetError, match="empty_answer"):
        project.publish()


async def test_a_cut_reply_is_counted_can_be_gated_and_gets_no_stop_token(project, server):
    """speculators 835"""
    project.prompts("chat", ["Do it", "Do much"])
    server.rule("Do much", reply_tokens=900)
    (cut,) = [each for each in await run(project) if each["finish_reason"] == "length"]
    assert sum(cut["loss_mask"]) == 200
    assert "<|im_end|>" not in text_of(project, supervised(cut)[0])
    assert project.accounts()["chat"].replies.truncated == 1
    assert "truncated gate" in project.set(gates={"truncated": 0}).accounts()["chat"].failure


async def test_parallel_calls_get_their_results_with_no_turn_boundary_added(project, server):
    """speculators 750; slime 2263"""
    project.prompts("agent", [row(user("Do it"), *exchange(a="A", b="B"), tools="ab")])
    server.rule("Do it", times=1, reasoning="r", tool_calls=[("a", {}), ("b", {})])
    (only,) = await run(project)
    assert text_of(project, spans(only)[2][1]) == (
        "<|im_system|>tool<|im_middle|>## Return of functions.a:0\nA<|im_end|>"
        "<|im_system|>tool<|im_middle|>## Return of functions.b:1\nB<|im_end|>"
        "<|im_assistant|>assistant<|im_middle|><think>"
    )


def test_two_results_share_one_turn_where_the_template_says_so(project):
    """slime 2263, on Qwen3's own template"""
    model = model_with(real_template("qwen3"), project.folder / "model")
    source = row(user("Do it"), *exchange(a="A", b="B"), tools="ab")
    project.set(model={"id": str(model)}).prompts(
        "agent", [source], history="recorded", max_turns=1
    )
    fill_store(project, lambda *_: "<think>r</think>a")
    project.publish()
    text = text_of(project, project.rows()[0]["input_ids"])
    assert "A\n</tool_response>\n<tool_response>\nB" in text


async def test_a_conversation_that_the_template_refuses_is_one_skip(project, one_server):
    """speculators 801"""
    strict = (
        "{{ raise_exception('late system') if messages[1:] | selectattr('role', 'eq', 'system')"
    )
    template = strict + " | list }}" + (TINY_KIMI / "chat_template.jinja").read_text()
    project.set(model={"tokenizer": str(model_with(template, project.folder / "model"))})
    one_server.set(dialect="0.5.9")
    one_server.clear_rules()
    late = row(user("Do a"), {"role": "system", "content": "Be brief."}, user("Do b"))
    project.set(server={"urls": [one_server.url]})
    project.prompts("chat", ["Do 1", late, "Do 2"], history="recorded")
    assert len(await run(project)) == 2
    assert project.accounts()["chat"].skipped == {"template_error": 1}


def test_long_rows_finish_and_their_share_past_a_drafts_window_is_counted(project):
    """SpecForge 422 and 349; SGLang 6783"""
    words = " ".join(map(str, range(9200)))
    project.set(sampling={"max_tokens": 50_000}).prompts("long", 20)
    fill_store(project, lambda *_: f"{words}</think>a")
    past = project.publish().manifest.datasets["long"].replies.supervised_past
    masks = [each["loss_mask"] for each in project.rows()]
    assert len(masks) == 20
    assert min(map(len, masks)) > 40_000
    assert past == {at: sum(sum(mask[at:]) for mask in masks) for at in (2048, 8192)}


def test_both_ends_of_a_release_hold_every_dataset(project):
    """speculators 644"""
    project.set(output={"validation": 0})
    project.prompts("a", 200)
    project.prompts("b", 200)
    fill_store(project)
    project.publish()
    datasets = [each["dataset"] for each in project.rows()]
    assert set(datasets[:40]) == set(datasets[-40:]) == {"a", "b"}


# Resuming


async def test_resuming_a_reordered_file_asks_only_for_what_is_missing(project, server):
    """speculators 716; DeepSpec 29; hermes-agent 86523"""
    rows = [{"id": n, "prompt": f"Do {n % 10}"} for n in range(11)]  # the last is the first again
    project.prompts("chat", rows)
    done = {"Do 1", "Do 2", "Do 3", "Do 6", "Do 9"}
    fill_store(project, lambda c, _: "r</think>a" if c.messages[0]["content"] in done else None)
    project.prompts("chat", rows[::-1])
    published = await run(project)
    assert sorted(r["user"] for r in asked(server)) == ["Do 0", "Do 4", "Do 5", "Do 7", "Do 8"]
    assert len({each["sample_id"] for each in published}) == len(published) == 10
    account = project.accounts()["chat"]
    assert (account.read, account.kept, account.skipped) == (11, 10, {"duplicate": 1})


# Replies. Each is what the model says, the fields that the report's server made of it (None for
# the usual ones), and the reasons that the chat and the native engine reject it for.

SOUND = ""
REPLIES = {
    "SGLang 19552: a call inside the thought": (
        "r" + call("functions.a:0"),
        {"reasoning_content": "r" + call("functions.a:0"), "tool_calls": None},
        ("leaked_marker", "leaked_marker"),
    ),
    "SGLang 21377: a malformed id stays in the answer": (
        "r</think>" + call("functionsexec5"),
        {"content": call("functionsexec5"), "tool_calls": None},
        ("leaked_marker", "leaked_marker"),
    ),
    "SGLang 25358: a call with a malformed id is dropped": (
        "r</think>" + call("call00003"),
        {"content": "", "tool_calls": None},
        ("empty_answer", "leaked_marker"),
    ),
    "SGLang 25358: the same, after some words": (
        "r</think>One moment." + call("call00003"),
        {"content": "One moment.", "tool_calls": None},
        ("bad_tool_call", "leaked_marker"),
    ),
    "Kimi-K2 89: a sound call is parsed as reasoning": (
        "r</think>" + call("functions.a:0"),
        {"reasoning_content": "r" + call("functions.a:0"), "tool_calls": None},
        ("leaked_marker", SOUND),
    ),
    "vLLM 42426: only exclamation marks": ("!" * 10, None, ("repetition", "repetition")),
    "vllm-ascend 9361, SGLang 17551: the answer lands in the reasoning": (
        "r</think>a",
        {"reasoning_content": "ra", "content": ""},
        ("empty_answer", SOUND),
    ),
    "vLLM 50624: the field is called reasoning": (
        "r</think>a",
        {"reasoning_content": None, "reasoning": "r"},
        (SOUND, SOUND),
    ),
    "SGLang 15294: the switch is ignored": ("</think>a", None, ("empty_reasoning",) * 2),
    "vLLM 55420: the turn ends mid-thought": (PASSAGE, None, ("empty_answer", "empty_answer")),
    "vLLM 51679: the marker is eaten": (
        "r</think>a",
        {"reasoning_content": None, "content": "ra"},
        ("empty_reasoning", SOUND),
    ),
    "SGLang 12824: a loop on a special token": (
        "r</think>" + "<|im_system|>" * 2000,
        None,
        ("repetition", "repetition"),
    ),
    "SGLang 17848: the answer is said twice": (
        f"r</think>{PASSAGE}\n\n{PASSAGE}",
        None,
        ("repetition", "repetition"),
    ),
}


async def test_no_reply_that_a_server_was_reported_to_spoil_is_published(project, server, request):
    is_native = request.node.callspec.id == "native"
    project.set(sampling={"max_tokens": 1000}, gates=dict.fromkeys(GATES, "100%"))
    for number, (text, fields, _) in enumerate(REPLIES.values()):
        project.prompts(f"case{number}", [row(user(f"Do {number}."), tools="a")])
        server.rule(f"Do {number}.", text=text, message=fields)
    await project.generate()
    accounts = dict(zip(REPLIES, project.accounts().values(), strict=True))
    found = {case: ("".join(each.rejected), each.rows) for case, each in accounts.items()}
    reasons = {case: both[is_native] for case, (*_, both) in REPLIES.items()}
    assert found == {case: (reason, reason == SOUND) for case, reason in reasons.items()}


def test_a_call_in_xml_inside_the_thought_is_not_published(project):
    """vLLM 39056, on Qwen3.5's own template"""
    model = model_with(real_template("qwen3_5_think"), project.folder / "model")
    project.set(model={"id": str(model)}).prompts("agent", [row(user("Do it"), tools="a")])
    fill_store(
        project, lambda *_: "r\n<tool_call>\n<function=a>\n</function>\n</tool_call></think>a"
    )
    assert project.accounts()["agent"].rejected == {"leaked_marker": 1}


def test_a_thought_in_the_history_is_sent_under_both_its_names():
    """vLLM 38488: `reasoning_content` was dropped from requests"""
    from draftset.records import Call
    from draftset.servers.requests import request_body

    history = [user("Do it"), {"role": "assistant", "content": "a", "reasoning_content": "r"}]
    body = request_body("model", Call(history, [], {}, {}, True, 10))
    assert body["messages"] == [history[0], history[1] | {"reasoning": "r"}]
