"""Real SGLang serves chats, and the rows made from its log are what it saw and sampled."""

import json

import httpx
import pytest

from tests.recorded.conftest import account, run
from tests.recorded.traffic import Served, chat
from tests.rig.project import Project
from tests.rig.scripted.prompts import tokenizer
from tests.rig.sglang import VERSIONS
from tests.test_real_sglang import WEATHER

pytestmark = pytest.mark.slow


def ask(url, question, *, stream, thinking, **more):
    """The prompt's length and each sampled token's text, as the client is told them."""
    body = {"model": "m", "messages": [{"role": "user", "content": question}], **more}
    body |= {"stream": stream, "logprobs": True, "chat_template_kwargs": {"thinking": thinking}}
    body |= {"stream_options": {"include_usage": True}} if stream else {}
    text = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=120).text
    parts = [line[5:] for line in text.splitlines() if line.startswith("data: {")] or [text]
    parts = [json.loads(part) for part in parts]
    odds = (choice["logprobs"] for part in parts for choice in part["choices"])
    pieces = [each["token"] for some in filter(None, odds) for each in some["content"]]
    return parts[-1]["usage"], pieces


@pytest.mark.parametrize("version", VERSIONS)
async def test_its_log_gives_its_ids_and_none_of_our_own_requests(sglang, project, version):
    server, told = sglang(version), {}
    (written,) = server.logs.glob("*.log")
    start = written.stat().st_size
    for stream in False, True:
        for thinking in True, False:
            question = f"What is {len(told)} times 8?"
            told[question] = (
                stream,
                thinking,
                *ask(server.url, question, stream=stream, thinking=thinking),
            )
            question = (
                f"What is the weather in {['Lima', 'Oslo', 'Paris', 'Rome'][len(told) // 2]}?"
            )
            options = {"stream": stream, "thinking": thinking, "tools": [WEATHER]}
            told[question] = stream, thinking, *ask(server.url, question, **options)
    httpx.get(f"{server.url}/health_generate", timeout=60)
    ours = Project(project.folder / "ours").set(server={"urls": [server.url]})
    ours.prompts("a", 3)
    assert await ours.generate() == {}
    (project.folder / "box_0.log").write_bytes(lines := written.read_bytes()[start:])

    gates = dict.fromkeys(["empty_reasoning", "leaked_marker", "bad_tool_call"], "100%")
    project.set(datasets={"traffic": {"source": "box_0.log", "replies": "recorded"}}, gates=gates)
    run(project)
    assert account(project).skipped.keys() == {"own_request", "health_check"}
    attempts = list(project.release().attempts("traffic"))
    assert account(project).selected == len(told) >= len(attempts) >= len(told) - 1
    assert any(each.reply.view.tool_calls for each in attempts)
    published = [(row["input_ids"], row["loss_mask"]) for row in project.rows()]
    for attempt in attempts:
        question = attempt.call.messages[0]["content"]
        streamed, thinking, usage, pieces = told[question]
        prompt, output = attempt.reply.prompt_ids.tolist(), attempt.reply.output_ids.tolist()
        assert Served(prompt, output).row in published and attempt.call.thinking == thinking
        assert (len(prompt), len(output)) == (usage["prompt_tokens"], usage["completion_tokens"])
        asked = chat(question, thinking=thinking).prompt  # any tools come before it
        assert prompt[-len(asked) :] == asked
        ours = [tokenizer.decode([each], False) for each in output]
        # 0.5.9 streams no odds for what its parsers take.
        is_partial, later = version == "0.5.9" and streamed, iter(ours)
        assert all(piece in later for piece in pieces) if is_partial else pieces == ours

    def fields(line):
        record = json.loads(line[line.index("{") :])
        parts = record, record["obj"], record["out"], record["out"]["meta_info"]
        return {(depth, name) for depth, part in enumerate(parts) for name in part}

    real = next(line for line in lines.decode().splitlines() if '"request.finished"' in line)
    assert fields(chat("as the other tests write it").line()) <= fields(real)
