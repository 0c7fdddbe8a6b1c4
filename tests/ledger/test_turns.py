"""Conversations from the source file to the release's masks, on the chat and native engines."""

import re

import pytest

from draftset.families.table import FAMILIES
from draftset.ledger.turns import RegeneratedTurns, turns_of
from draftset.recipe.dataset import DatasetSettings
from draftset.records import Conversation
from tests.ledger.talking import answer, exchange, row, run, supervised, text_of, user
from tests.rig.scripted import Scripted
from tests.rig.sglang import VERSIONS

KIMI = FAMILIES["kimi_k2"]


def test_a_conversation_ends_when_a_tool_has_no_recorded_result_left():
    source = [user("q"), *exchange(a="1"), *exchange(a="2"), user("next"), *exchange(a="3")]
    turns = RegeneratedTurns(source, None)
    assert [turns.advance(["a"], cut=False) for _ in range(3)] == [True, True, False]
    assert not RegeneratedTurns(source, None).advance(["a", "a", "a"], cut=False)


def recorded_turns(messages, max_turns):
    settings = DatasetSettings(source="s", history="recorded", max_turns=max_turns)
    return turns_of(Conversation("", "", messages, []), settings)


def test_all_that_precedes_the_first_question_is_shown_as_under_recorded_history():
    source = [{"role": "system", "content": "s"}, *exchange(a="1"), answer("Welcome."), user("q")]
    shown = RegeneratedTurns(source, None).messages(None, KIMI)
    assert len(shown) == 5 and shown == recorded_turns(source, None)[0].messages(None, KIMI)


def test_a_cut_reply_ends_a_regenerated_conversation():
    source = [user("q"), answer("a"), user("next")]
    assert not RegeneratedTurns(source, None).advance([], cut=True)


@pytest.mark.parametrize(
    ("max_turns", "asked"), [(1, [9]), (2, [0, 9]), (4, [0, 3, 6, 9]), (99, list(range(10)))]
)
def test_max_turns_spreads_over_a_recorded_trace(max_turns, asked):
    trace = [user("q"), *(m for n in range(9) for m in exchange(a=str(n))), answer("done")]
    seen = [(t.turn, len(t.messages(None, KIMI))) for t in recorded_turns(trace, max_turns)]
    assert seen == [(turn, 1 + 2 * turn) for turn in asked]


def test_recorded_results_are_put_in_the_order_of_their_calls():
    calls, first, second = exchange(a="1", b="2")
    messages = recorded_turns([user("q"), calls, second, first], 1)[0].messages(None, KIMI)
    results = [(message["tool_call_id"], message["content"]) for message in messages[2:]]
    assert results == [("functions.a:0", "1"), ("functions.b:1", "2")]


@pytest.fixture(scope="module")
def one_server():
    with Scripted() as server:
        yield server


@pytest.fixture(params=["1.0.1", "0.5.9"], ids=["chat", "native"])
def server(request, one_server, project):
    one_server.set(dialect=request.param, context=32768)
    one_server.clear_rules()
    one_server.forget()
    engine = "chat" if request.param == "1.0.1" else "native"
    project.set(server={"urls": [one_server.url], "engine": engine})
    return one_server


def asked(server):
    """The dataset's requests that got a reply. Probes ask about sums and the weather."""
    requests = server.requests(probes=False)
    return [r for r in requests if r["output_ids"] and r["user"].startswith("Do ")]


def results_in(project, ids):
    return re.findall(r"## Return of (\S+)\n(\w+)", text_of(project, ids))


@pytest.mark.slow
class TestOnBothEngines:
    async def test_a_tool_loop_is_one_row_supervised_on_each_reply(self, project, server):
        source = user("Do it"), *exchange(a="A1", b="B1"), *exchange(a="A2"), answer("done")
        project.prompts("agent", [row(*source, tools="ab")])
        server.rule("Do it", times=1, reasoning="hm", tool_calls=[("b", {}), ("a", {"x": 1})])
        server.rule("Do it", times=1, reasoning="so", tool_calls=[("a", {})])
        (merged,) = await run(project)
        requests = asked(server)
        assert supervised(merged) == [request["output_ids"] for request in requests]
        assert merged["input_ids"] == requests[2]["prompt_ids"] + requests[2]["output_ids"]
        assert (merged["turn"], merged["finish_reason"]) == (2, "stop")
        assert results_in(project, merged["input_ids"]) == [
            ("functions.b:0", "B1"),
            ("functions.a:1", "A1"),
            ("functions.a:2", "A2"),
        ]

    async def test_a_history_that_renders_otherwise_gets_a_row_of_its_own(self, project, server):
        project.prompts("agent", [row(user("Do it"), *exchange(a="A1"), tools="a")])
        server.rule("Do it", times=1, reasoning="hm", tool_calls=[("a", '{"x":1}')])
        rows, requests = await run(project), asked(server)
        assert [supervised(each) for each in rows] == [[r["output_ids"]] for r in requests]
        assert '{"x": 1}' in text_of(project, rows[1]["input_ids"])

    async def test_a_call_to_another_tool_is_kept_and_gets_no_result(self, project, server):
        source = user("Do it"), *exchange(a="A1"), answer("done"), user("Do more")
        project.prompts("agent", [row(*source, tools="ab")])
        server.rule("Do it", reasoning="hm", tool_calls=[("a", {}), ("b", {})])
        (only,) = await run(project)
        assert supervised(only) == [request["output_ids"] for request in asked(server)]
        assert results_in(project, only["input_ids"]) == []

    async def test_call_ids_number_on_across_user_messages(self, project, server):
        source = user("Do it"), *exchange(a="A1"), answer("done"), user("Do more")
        project.prompts("agent", [row(*source, *exchange(a="A2"), tools="a")])
        rows = await run(project)
        assert [(each["turn"], len(supervised(each))) for each in rows] == [(1, 2), (3, 2)]
        expected = [("functions.a:0", "A1"), ("functions.a:1", "A2")]
        assert results_in(project, rows[1]["input_ids"]) == expected

    async def test_recorded_history_is_shown_and_never_supervised(self, project, server):
        source = user("Do it"), *exchange(a="A1"), answer("Recorded."), user("Do more")
        project.prompts("agent", [row(*source, tools="a")], history="recorded")
        rows = await run(project)
        assert [supervised(each) for each in rows] == [[r["output_ids"]] for r in asked(server)]
        assert [each["turn"] for each in rows] == [0, 1, 2]
        assert "<think></think>Recorded.<|im_end|>" in text_of(project, rows[2]["input_ids"])
        assert results_in(project, rows[2]["input_ids"]) == [("functions.a:0", "A1")]

    async def test_consecutive_user_messages_are_answered_once(self, project, server):
        source = user("Do this:"), user("sort."), answer("Recorded."), user("Do more"), user("now.")
        project.prompts("chat", [row(*source)])
        assert [each["turn"] for each in await run(project)] == [0, 1]
        assert [r["user"] for r in asked(server)] == ["Do this:\n\nsort.", "Do more\n\nnow."]

    async def test_an_opening_answer_is_context_and_takes_no_reply_made_without_it(
        self, project, server
    ):
        project.prompts("chat", [row(user("Do it"))])
        await run(project)
        project.prompts("chat", [row(answer("Welcome."), user("Do it"))])
        (only,) = await run(project)
        _, request = asked(server)
        assert "Welcome." in text_of(project, request["prompt_ids"])
        assert supervised(only) == [request["output_ids"]]

    async def test_raising_max_turns_asks_only_for_the_later_turns(self, project, server):
        project.prompts("chat", [{"turns": [f"Do {n}" for n in range(4)]}], max_turns=2)
        assert [each["turn"] for each in await run(project)] == [0, 1]
        project.set(datasets={"chat": {"max_turns": 3}})
        assert [each["turn"] for each in await run(project)] == [0, 1, 2]
        assert [request["user"] for request in asked(server)] == ["Do 0", "Do 1", "Do 2"]

    async def test_a_turn_that_outgrows_the_context_keeps_the_earlier_ones(self, project, server):
        server.set(context=400)
        project.prompts("chat", [{"turns": ["Do it", "Do " + "x " * 400, "Do more"]}])
        assert [each["turn"] for each in await run(project)] == [0]
        account = project.accounts()["chat"]
        assert (account.kept, account.replies.too_long, account.replies.rejected) == (1, 1, {})
        assert project.plans()["chat"].to_generate == 0

    async def test_a_rejected_turn_ends_the_conversation_and_keeps_the_rest(self, project, server):
        project.prompts("chat", [{"turns": ["Do 0", "Do 1", "Do 2"]}])
        project.set(gates={"empty_reasoning": "100%"})
        server.rule("Do 1", skip_reasoning=True)
        assert [each["turn"] for each in await run(project)] == [0]
        assert len(asked(server)) == 2

    async def test_each_dataset_has_its_own_thinking_and_the_sampling_for_it(self, project, server):
        project.prompts("instant", [{"turns": ["Do 0", "Do 1"]}], sampling={"thinking": False})
        project.prompts("thinks", ["Do 2"])
        instant, thinks = await run(project)
        assert len(supervised(instant)) == 2  # with no thought to delete, the turns share a row
        assert all("think>" not in text_of(project, ids) for ids in supervised(instant))
        assert "</think>" in text_of(project, supervised(thinks)[0])
        heat = {r["user"]: r["params"]["temperature"] for r in asked(server)}
        assert heat == {"Do 0": 0.6, "Do 1": 0.6, "Do 2": 1.0}


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
async def test_real_sglang_keeps_the_thought_of_an_open_tool_loop(project, sglang, version):
    from draftset.servers.probe_client import WEATHER_QUESTION, WEATHER_TOOL

    messages = [*WEATHER_QUESTION, *exchange(get_weather="sunny")]
    project.prompts("agent", [{"messages": messages, "tools": [WEATHER_TOOL]}])
    project.set(server={"urls": [sglang(version).url]}, sampling={"temperature": 0})
    (merged,) = await run(project)
    call, final = (text_of(project, ids) for ids in supervised(merged))
    assert re.fullmatch(r".+</think><\|tool_calls_section_begin\|>.+<\|im_end\|>", call)
    assert re.fullmatch(r"[^<]+</think>[^<]+<\|im_end\|>", final)
    assert results_in(project, merged["input_ids"]) == [("functions.get_weather:0", "sunny")]
