import pytest

from tests.contract.wire import QUESTION, WEATHER, Wire, narrowed, shape
from tests.rig import SKIP_THINKING
from tests.rig.scripted.prompts import Prompt
from tests.rig.scripted.settings import Settings

pytestmark = pytest.mark.slow

CALL = {
    "id": "functions.get_weather:0",
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city":"Paris"}'},
}
TOOL_LOOP = [
    *QUESTION,
    {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "Sunny."},
]
ANSWER = {"role": "assistant", "content": "Fine.", "reasoning_content": "Hm."}
REQUESTS = {
    "plain": {},
    "thinking off": {"chat_template_kwargs": {"thinking": False}},
    "the wrong thinking switch": {"chat_template_kwargs": {"enable_thinking": False}},
    "skipped thinking": {"messages": [{"role": "system", "content": SKIP_THINKING}, *QUESTION]},
    "reasoning left unseparated": {"separate_reasoning": False},
    "cut mid-thought": {"max_tokens": 3},
    "tool call": {"tools": WEATHER},
    "cut mid-call": {"tools": WEATHER, "max_tokens": 22},
    "tools declined": {"tools": WEATHER, "tool_choice": "none"},
    "tool result": {"tools": WEATHER, "messages": TOOL_LOOP},
    "second call": {"tools": WEATHER, "messages": [*TOOL_LOOP, ANSWER, *QUESTION]},
}
HISTORIES = {
    "finished turn": [*QUESTION, ANSWER, *QUESTION],
    "trailing answer": [*QUESTION, {"role": "assistant", "content": "Fine."}],
    "null reasoning": [*QUESTION, TOOL_LOOP[1] | {"reasoning_content": None}, TOOL_LOOP[2]],
    "names": [QUESTION[0] | {"name": "ann"}, TOOL_LOOP[1], TOOL_LOOP[2] | {"name": "get_weather"}],
    "parts": [{"role": "user", "content": [{"type": "text", "text": t} for t in ("a b", "c")]}],
}


def said(server, request):
    """The tokens that a real server samples for a request, the stop token left off."""
    prompt = Prompt.from_chat({"messages": QUESTION} | request, Settings(dialect=version(server)))
    return server.generate(prompt.ids)[1]["output_ids"][:-1]


def version(server):
    return server.send("/server_info")[1]["version"]


@pytest.mark.parametrize("case", REQUESTS)
def test_the_same_tokens_give_the_same_chat_reply(twins, case):
    request = REQUESTS[case] | {"rid": f"contract {case}", "return_token_ids": True}
    twins.script.rule(ids=said(twins.real, request))
    real, scripted = (server.chat(**request) for server in twins)
    assert real[0] == scripted[0] == 200
    assert scripted[1] | {"created": 0} == real[1] | {"created": 0}


@pytest.mark.parametrize(
    "case", ["plain", "thinking off", "skipped thinking", "tool call", "tool result"]
)
def test_its_own_replies_have_the_shape_of_the_tiny_models(twins, case):
    real, scripted = (server.chat(**REQUESTS[case])[1] for server in twins)
    assert shape(scripted) == shape(real)


@pytest.mark.parametrize("case", HISTORIES)
def test_history_becomes_the_same_prompt(healthy, case):
    request = {"messages": HISTORIES[case], "tools": WEATHER, "return_token_ids": True}
    real, scripted = (server.chat(**request, max_tokens=1)[1] for server in healthy)
    assert scripted["usage"]["prompt_tokens"] == real["usage"]["prompt_tokens"]
    assert scripted["choices"][0].get("prompt_token_ids") == real["choices"][0].get(
        "prompt_token_ids"
    )


def test_meta_info_comes_with_the_same_fields(healthy):
    real, scripted = (server.chat(return_meta_info=True)[1]["choices"][0] for server in healthy)
    assert ("meta_info" in scripted) == ("meta_info" in real)
    assert shape(scripted) == shape(narrowed(real, scripted))


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [{"role": "human", "content": "Hi"}],
        [
            *QUESTION,
            TOOL_LOOP[1] | {"tool_calls": [CALL | {"function": {"name": "f", "arguments": "{"}}]},
            TOOL_LOOP[2],
        ],
    ],
    ids=["no messages", "unknown role", "arguments that are not JSON"],
)
def test_a_malformed_conversation_is_refused_alike(healthy, messages):
    real, scripted = (server.chat(messages=messages) for server in healthy)
    assert scripted[0] == real[0] == 400
    assert shape(scripted[1]) == shape(real[1])


@pytest.mark.parametrize(("length", "max_tokens"), [(3000, None), (2036, None), (10, 2040)])
def test_chat_past_the_context_is_refused_in_the_same_words(healthy, length, max_tokens):
    messages = [{"role": "user", "content": "~" * length}]
    real, scripted = (server.chat(messages=messages, max_tokens=max_tokens) for server in healthy)
    assert real[0] == 400
    assert scripted == real


def test_auto_truncation_leaves_the_same_prompt_and_the_same_room(sglang, scripted):
    truncating = sglang("1.0.1", args=["--allow-auto-truncate", "--context-length", "512"])
    request = {"messages": [{"role": "user", "content": "~" * 1000}], "return_token_ids": True}
    real, imitated = (
        Wire(server.url).chat(**request, max_tokens=200)[1]["choices"][0]
        for server in (truncating, scripted(context=512, auto_truncate=True))
    )
    assert imitated["prompt_token_ids"] == real["prompt_token_ids"]
    assert len(imitated["response_token_ids"]) == len(real["response_token_ids"]) == 6


def test_the_router_drops_the_request_id_and_the_token_ids(routers):
    real, scripted = (s.chat(rid="mine", return_token_ids=True, tools=WEATHER)[1] for s in routers)
    assert "mine" not in (real["id"], scripted["id"])
    assert "response_token_ids" not in real["choices"][0]
    assert shape(scripted) == shape(real)
