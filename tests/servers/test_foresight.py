"""A prompt that was rendered ahead is the one that its call would have got."""

import pytest
from msgspec.structs import replace

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call
from draftset.servers import foresight
from draftset.servers.rendering import TOOL_STYLES, OurTemplate
from tests.rig import TINY_KIMI

CALL = Call([{"role": "user", "content": "Why?"}], [], {}, {}, True, 1)
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


@pytest.fixture
def tokenizer():
    return ChatTokenizer(str(TINY_KIMI), "", False)


def asking(question):
    return replace(CALL, messages=[{"role": "user", "content": question}])


async def test_calls_that_differ_in_anything_shown_get_prompts_of_their_own(tokenizer):
    instant, with_tool = (
        replace(CALL, template_options={"thinking": False}),
        replace(CALL, tools=[TOOL]),
    )
    calls, render = (
        [CALL, asking("Why? "), instant, with_tool],
        OurTemplate(tokenizer, TOOL_STYLES[1]),
    )
    unforeseen = [tuple(await render(each)) for each in calls]
    foresight.foresee(calls, tokenizer)
    assert [tuple(await render(each)) for each in calls] == unforeseen
    assert len(set(unforeseen)) == len(calls)


async def test_a_call_that_the_template_refuses_fails_alone_and_when_it_is_made(tokenizer):
    refused = replace(CALL, messages=[{"role": "user", "content": 7}])
    foresight.foresee([refused, CALL], tokenizer)
    assert len(foresight.foreseen(tokenizer)) == 1
    with pytest.raises(TemplateError):
        await OurTemplate(tokenizer)(refused)


def test_only_the_newest_short_prompts_are_kept(tokenizer, monkeypatch):
    monkeypatch.setattr(foresight, "_KEPT", 3)
    calls = [asking(f"Question {n}") for n in range(5)]
    foresight.foresee([*calls, asking("long " * 500)], tokenizer)
    assert list(foresight.foreseen(tokenizer)) == [foresight.shown_in(each) for each in calls[2:]]


@pytest.mark.slow
async def test_a_run_renders_a_first_turn_once_for_all_its_samples(project, scripted, monkeypatch):
    rendered, render = [], ChatTokenizer.render

    def counting(self, call):
        rendered.append(call.messages[-1]["content"])
        return render(self, call)

    monkeypatch.setattr(ChatTokenizer, "render", counting)
    project.set(server={"urls": [scripted().url]}).prompts("d", 70, samples=2)
    await project.run_flow()
    assert sum(text.startswith("d question") for text in rendered) == 70
    tokenizer, rows = project.model.tokenizer, project.rows()
    prompts = [tokenizer.decode(row["input_ids"][: row["loss_mask"].index(1)]) for row in rows]
    expected = [render(tokenizer, asking(f"d question {n}")) for n in range(70)]
    assert sorted(prompts) == sorted(expected * 2)
