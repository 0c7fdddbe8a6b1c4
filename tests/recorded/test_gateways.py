"""A gateway's log, with the replies that it holds."""

import json

import pytest

from tests.prompts.logs import KEY, USER, batch, payload, span
from tests.recorded.conftest import account, run

pytestmark = pytest.mark.slow

HISTORY = [{"role": role, "content": "Hello."} for role in ("user", "assistant", "user")]


def write(project, name, *lines):
    (folder := project.folder / "logs").mkdir(exist_ok=True)
    text = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in lines)
    (folder / name).write_text(text)
    project.set(datasets={"traffic": {"source": "logs", "replies": "recorded"}})
    project.set(sampling={"thinking": False})


@pytest.mark.parametrize("name", ["calls.jsonl", "calls.log"])
def test_only_a_calls_own_reply_is_taken_and_no_line_is_quoted(project, name):
    broken = json.dumps(payload("Broken"))[:-1]
    write(project, name, broken, payload(HISTORY), payload("Why?"), payload(f"Use {KEY} now"))
    run(project)
    told = account(project)
    assert (told.rows, told.skipped) == (2, {"credentials": 1, "malformed": 1})
    assert told.source["log"] == "litellm"
    files = [each for each in (project.folder / "out").rglob("*") if each.is_file()]
    assert not [each for each in files if USER[:10].encode() in each.read_bytes()]


def test_a_collectors_line_is_many_calls(project):
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": "Logged."}]}]
    spans = (span(each, {"gen_ai.output.messages": json.dumps(reply)}) for each in ("Why?", "How?"))
    write(project, "traces.jsonl", batch(*spans))
    run(project)
    assert (account(project).rows, account(project).source["log"]) == (2, "opentelemetry")


def test_a_conversation_beside_a_log_keeps_every_turn(project):
    write(project, "a.jsonl", payload("Why?"))
    write(project, "b.jsonl", {"messages": [*HISTORY, {"role": "assistant", "content": "Bye."}]})
    run(project)
    assert account(project).replies.kept == 3
