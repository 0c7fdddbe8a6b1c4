"""What is read from a rendered prompt, on the families' real templates."""

import pytest

from draftset.families.tokenizer import ChatTokenizer
from draftset.recorded.frame import Frame
from draftset.records import Call
from tests.families.models import TOOLS, model_with, real_template

SYSTEM = {"role": "system", "content": "Aim high."}
GREETING, ANSWER = ({"role": "assistant", "content": each} for each in ("Hello.", "Yes."))
FIRST, SECOND = ({"role": "user", "content": each} for each in ("How high?", "And why?"))
CHATS = [[FIRST], [SYSTEM, FIRST, ANSWER, SECOND], [SYSTEM, GREETING, FIRST, ANSWER, SECOND]]


def tokenizer_with(template, folder, family=""):
    return ChatTokenizer(str(model_with(template, folder / "model")), family, False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3", "glm4moe", "gemma4", "mistral_medium_3_5"])
def test_thinking_and_the_questions_are_read_whatever_else_the_prompt_holds(name, tmp_path):
    tokenizer = tokenizer_with(real_template(name), tmp_path)
    frame = Frame(tokenizer)

    def prompt(messages, thinking=True, tools=()):
        options = tokenizer.family.switched(thinking)
        return tokenizer.render(Call(messages, list(tools), {}, options, thinking, 1))

    for messages in CHATS[: 2 if "mistral" in name else 3]:  # which allows no greeting
        for tools in (), TOOLS:
            on, off = prompt(messages, True, tools), prompt(messages, False, tools)
            assert frame.has_thinking(on) and not frame.has_thinking(off)
            assert frame.first_question(on) == "How high?"
            assert frame.first_question(off).removesuffix("/nothink") == "How high?"
    assert "How high?" in "".join(frame.questions(prompt([FIRST, SECOND])))


def frame_without_a_template(markers, family, folder):
    model = model_with(markers, folder / "model")
    (model / "chat_template.jinja").unlink()
    return Frame(ChatTokenizer(str(model), family, False))


def test_deepseeks_turns_are_known_without_a_template(tmp_path):
    first = "Use <think> well.<｜User｜>How high?<｜Assistant｜></think>"
    frame = frame_without_a_template(first, "deepseek_v3_2", tmp_path)
    later = f"{first}Yes.<｜end▁of▁sentence｜><｜User｜>And why?<｜Assistant｜><think>"
    assert frame.questions(later) == ["How high?", "And why?"]
    assert frame.first_question(first) == frame.first_question(later) == "How high?"
    assert frame.is_a_chat(first) and not frame.is_a_chat("The capital of France is")


def test_unknown_turns_still_show_a_chat_its_thinking_and_every_question(tmp_path):
    asked = "How high?<|end_of_msg|><|open|>think<|sep|>Hm<|end_of_msg|>And why?<|end_of_msg|>"
    frame = frame_without_a_template(f"{asked}<|close|>", "kimi_k3", tmp_path)
    on, off = f"{asked}<|open|>think<|sep|>", f"{asked}<|open|>response<|sep|>"
    assert frame.has_thinking(on) and not frame.has_thinking(off)
    assert "And why?" in "".join(frame.questions(on))
    assert frame.is_a_chat(off) and not frame.is_a_chat("The capital of France is")
