"""Records of the three kinds of log. test_real_logs.py reads what their real writers write."""

import json
import random
import string

from tests.prompts.rows import call, say

USER, ADDRESS = "carol-4471@corp.example", "203.0.113.77"


def made_up(length, letters=string.ascii_letters + string.digits):
    """So that no file here holds what a scanner takes for a key."""
    return "".join(random.Random(length).choices(letters, k=length))


KEY = "hf_" + made_up(34, string.ascii_letters)


def asking(question):
    return [say("user", question)] if isinstance(question, str) else question


def payload(question, tools=None, **more):
    answer = {"finish_reason": "stop", "message": say("assistant", "Logged.")}
    return {
        "end_user": USER,
        "requester_ip_address": ADDRESS,
        "id": "chatcmpl-1",
        "call_type": "acompletion",
        "status": "success",
        "startTime": 1.0,
        "messages": asking(question),
        "model_parameters": {"user": USER, "tools": tools},
        "response": {"choices": [answer]},
    } | more


def event(name, **data):
    return f"[2026-12-29 03:10:50] {json.dumps({'timestamp': 'T', 'event': name, **data})}\n"


def tokenised(rid="r"):
    return event("request.received", rid=rid, obj={"text": None, "input_ids": [1, 2]})


def request(question, headers=None, **body):
    """Its three lines."""
    body = {"messages": asking(question), "user": USER, **body}
    arrived = event(
        "request.received.openai", obj=body, **({"headers": headers} if headers else {})
    )
    return arrived + tokenised(body.get("rid", "r")) + event("request.finished", rid="r", obj={})


def span(question, more=()):
    messages = [{"role": "user", "parts": [{"type": "text", "content": question}]}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(messages)}
    return attributes | {"user.id": USER} | dict(more)


def batch(*spans):
    def wrapped(attributes):
        return {
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()]
        }

    scopes = [{"spans": list(map(wrapped, spans))}]
    return {
        "resourceSpans": [{"resource": wrapped({"service.name": "shop"}), "scopeSpans": scopes}]
    }


def session(task, steps):
    """The messages of each of an agent's calls."""
    history = [say("user", task)]
    for step in range(steps):
        yield list(history)
        history.append(say("assistant", "", tool_calls=[call(f"c{step}", city=f"{task} {step}")]))
        history.append(say("tool", f"result {step}", tool_call_id=f"c{step}"))
