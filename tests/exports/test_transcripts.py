import pytest

from draftset.exports.transcripts import folder_name
from tests.exports.reading import lines, run, visible
from tests.rig.releases import make_release

TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {}}}]
CALL = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
AWKWARD = "../a b/$(c)"
TOOL_LOOP = [
    {"role": "user", "content": "Weather?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "sunny"},
    {"role": "assistant", "content": "Recorded."},
]


def say(conversation, turn):
    if not conversation.tools or turn:
        return f"thought {turn}</think>réponse {turn}"
    return (
        "look it up</think><|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0"
        '<|tool_call_argument_begin|>{"city":"Lima"}<|tool_call_end|><|tool_calls_section_end|>'
    )


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    tools = [
        {"id": "loop", "messages": TOOL_LOOP, "tools": TOOLS},
        {"id": "open", "messages": [{"role": "user", "content": "Rain?"}], "tools": TOOLS},
    ]
    datasets = {"chat": [{"id": 7, "turns": ["One?", "Two?"]}], AWKWARD: tools}
    return make_release(tmp_path_factory.mktemp("text"), datasets, say)


@pytest.mark.slow
def test_messages_are_whole_conversations_with_the_models_reasoning_and_calls(release, tmp_path):
    assert run(release, tmp_path, "messages").rows == 3
    found = {line["sample_id"]: line for line in lines(tmp_path / "messages.jsonl")}
    assert found["7"]["messages"] == [
        {"role": "user", "content": "One?"},
        {"role": "assistant", "content": "réponse 0", "reasoning_content": "thought 0"},
        {"role": "user", "content": "Two?"},
        {"role": "assistant", "content": "réponse 1", "reasoning_content": "thought 1"},
    ]
    _, call, result, answer = found["loop"]["messages"]
    assert (call["tool_calls"][0]["id"], answer["content"]) == (result["tool_call_id"], "réponse 1")
    (last_call,) = found["open"]["messages"][-1]["tool_calls"]
    assert last_call["function"] == {"name": "get_weather", "arguments": '{"city":"Lima"}'}
    assert found["open"]["tools"][0]["function"]["name"] == "get_weather"


@pytest.mark.slow
def test_raw_has_six_keys_a_reply_and_the_true_token_counts(release, tmp_path):
    run(release, tmp_path, "raw")
    first, second = lines(tmp_path / "chat/raw_responses.jsonl")
    usage = first.pop("usage")
    assert first == {
        "sample_id": "7",
        "messages": [{"role": "user", "content": "One?"}],
        "reasoning": "thought 0",
        "content": "réponse 0",
        "finish_reason": "stop",
    }
    account = release.manifest.datasets["chat"]
    both = {key: usage[key] + second["usage"][key] for key in usage}
    assert both["completion_tokens"] == account.replies.supervised_tokens
    assert both["total_tokens"] == account.tokens


@pytest.mark.slow
def test_raw_keeps_tool_calls_in_a_folder_that_a_name_cannot_leave(release, tmp_path):
    run(release, tmp_path / "to", "raw")
    run(release, tmp_path / "to", "raw", exclude="chat")
    name = f"{folder_name(AWKWARD)}/raw_responses.jsonl"
    assert [path for path in visible(tmp_path) if "/." not in path] == [
        "to/README.md",
        f"to/{name}",
    ]
    assert not (tmp_path / "to/chat").exists()
    assert sum("tool_calls" in line for line in lines(tmp_path / "to" / name)) == 2


def test_every_dataset_gets_a_plain_folder_of_its_own():
    names = ["a/b", "a b", "a-b", "..", ".", "/", "-rf", "README.md", "数" * 200, "数" * 199]
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    for folder in folders:
        assert folder[0].isalnum() and "/" not in folder and len(folder.encode()) < 255
    assert folder_name("B1_kimi-k2.5") == "B1_kimi-k2.5"
