"""The tiny model's template has the traps of Kimi-K2.5's."""

from tests.rig.scripted.prompts import template

USER = {"role": "user", "content": "Q"}
CALL = {"id": "call_1", "function": {"name": "get_weather", "arguments": {"city": "Lima"}}}
CALLING = {"role": "assistant", "reasoning_content": "R", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
ANSWER = {"role": "assistant", "reasoning_content": "R", "content": "A"}


def render(*messages, **options):
    return template.render(messages=messages, **options)


def test_a_finished_conversation_loses_its_reasoning():
    assert render(USER, ANSWER) == (
        "<|im_user|>user<|im_middle|>Q<|im_end|>"
        "<|im_assistant|>assistant<|im_middle|><think></think>A<|im_end|>"
    )
    assert "<think>R" not in render(USER, CALLING, RESULT, ANSWER)


def test_an_open_tool_loop_keeps_its_reasoning_even_when_null():
    assert "<think>R</think>" in render(USER, CALLING, RESULT)
    assert "<think>None</think>" in render(USER, CALLING | {"reasoning_content": None}, RESULT)


def test_inline_reasoning_is_not_stripped():
    inline = {"role": "assistant", "content": "<think>R</think>A"}
    assert "<think></think><think>R</think>A" in render(USER, inline)


def test_the_switch_is_called_thinking():
    assert render(USER, add_generation_prompt=True, thinking=False).endswith("<think></think>")
    assert render(USER, add_generation_prompt=True, enable_thinking=False).endswith("<think>")


def test_a_call_shows_its_id_and_not_its_name():
    text = render(USER, CALLING)
    assert '<|tool_call_begin|>call_1<|tool_call_argument_begin|>{"city": "Lima"}<|tool' in text
    assert "get_weather" not in text


def test_a_name_replaces_the_role():
    expected = "<|im_system|>f<|im_middle|>## Return of call_1\nSunny<|im_end|>"
    assert render(RESULT | {"name": "f"}) == expected


def test_a_part_without_text_renders_as_nothing():
    parts = [{"type": "text", "value": "Q"}]
    assert render(USER | {"content": parts}) == "<|im_user|>user<|im_middle|><|im_end|>"
