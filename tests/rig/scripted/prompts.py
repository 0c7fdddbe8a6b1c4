"""From a request to the prompt that the model sees, with each server's own habits."""

import json
from dataclasses import dataclass
from functools import cache

import jinja2
from tokenizers import Tokenizer

from tests.rig import SKIP_THINKING, TINY_KIMI

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
MESSAGE_KEYS = ("role", "content", "name", "tool_call_id", "reasoning_content", "tool_calls")
TOOLS_HEADER = "<|im_system|>tool_declare<|im_middle|>"

tokenizer = Tokenizer.from_file(str(TINY_KIMI / "tokenizer.json"))
_OPENING = tokenizer.encode("<|im_assistant|>assistant<|im_middle|><think>").ids
_END_OF_THOUGHT = tokenizer.token_to_id("</think>")
_jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
_jinja.filters["tojson"] = lambda value, **style: json.dumps(value, ensure_ascii=False, **style)


@cache
def _template_after(preamble):
    return _jinja.from_string(preamble + (TINY_KIMI / "chat_template.jinja").read_text())


template = _template_after("")


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.status, self.message, self.headers = status, message, headers


@dataclass(frozen=True)
class Prompt:
    """Everything is read back from the text, so chat and /generate get the same reply."""

    text: str
    ids: list[int]

    @classmethod
    def from_text(cls, text):
        return cls(text, tokenizer.encode(text).ids)

    @classmethod
    def from_ids(cls, ids):
        return cls(tokenizer.decode(ids, skip_special_tokens=False), ids)

    @classmethod
    def from_chat(cls, body, settings):
        if not body.get("messages"):
            raise Refusal(400, "Messages cannot be empty.")
        messages = [_message(message, settings.vllm) for message in body["messages"]]
        if messages[-1]["role"] == "assistant" and settings.dialect != "vllm":
            messages[-1] = {"role": "user", "content": messages[-1]["content"]}
        declared = body.get("tools") if settings.vllm else offered_tools(body)
        tools = [_tool(tool, settings) for tool in declared or []]
        options = body.get("chat_template_kwargs") or {}
        shown = {"messages": messages, "tools": tools, "add_generation_prompt": True}
        return cls.from_text(_template_after(settings.preamble).render(options | shown))

    def without_reply(self):
        """What was asked, if the ids go on into a reply that another request began."""
        ids = self.ids
        for start in reversed(range(len(ids))):
            if (
                ids[start] == _OPENING[0]
                and ids[start : (end := start + len(_OPENING))] == _OPENING
            ):
                end += ids[end : end + 1] == [_END_OF_THOUGHT]
                return Prompt.from_ids(ids[:end]) if ids[end:] else self
        return self

    @property
    def user(self):
        last_turn = self.text.rpartition("<|im_user|>")[2]
        return last_turn.split("<|im_middle|>", 1)[-1].partition("<|im_end|>")[0]

    @property
    def thinking(self):
        return not self.text.endswith("</think>")

    @property
    def asks_to_skip_thinking(self):
        return f"<|im_system|>system<|im_middle|>{SKIP_THINKING}<|im_end|>" in self.text

    @property
    def calls_so_far(self):
        return self.text.count("<|tool_call_begin|>")

    @property
    def tool_to_call(self):
        """The first declared function, unless a result has come since the user last spoke."""
        answered = "<|im_middle|>## Return of " in self.text.rpartition("<|im_user|>")[2]
        if answered or not self.text.startswith(TOOLS_HEADER):
            return None
        first = json.JSONDecoder().raw_decode(self.text, len(TOOLS_HEADER))[0][0]
        return first.get("function", first)


def offered_tools(body):
    return [] if body.get("tool_choice") == "none" else body.get("tools") or []


def _message(sent, vllm):
    if sent.get("role") not in ROLES and not vllm:
        raise Refusal(400, f"1 validation error: 'role' must be one of {', '.join(ROLES)}")
    keys = ("role", "content") if sent["role"] == "user" and not vllm else MESSAGE_KEYS
    message = {"content": ""} | {key: sent[key] for key in keys if sent.get(key) is not None}
    if isinstance(message["content"], list):
        between = "\n" if vllm else " "
        message["content"] = between.join(part.get("text", "") for part in message["content"])
    if "tool_calls" in message:
        message["tool_calls"] = [_call(call) for call in message["tool_calls"]]
    return message


def _call(sent):
    arguments = sent["function"].get("arguments")
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise Refusal(400, f"Tool call arguments are not valid JSON: {error}") from None
    return {"id": sent.get("id"), "function": {"arguments": parsed}}


def _tool(sent, settings):
    function = sent.get("function") or {}
    if "name" not in function:
        raise Refusal(400, "1 validation error: a tool needs function.name")
    if settings.vllm:
        keys = ("name", "description", "parameters", *(function.keys() & {"strict"}))
        function = {key: function.get(key) for key in keys}
    elif settings.old:
        defaults = {"description": None, "name": None, "parameters": None, "strict": False}
        function = {key: function.get(key, default) for key, default in defaults.items()}
    else:
        function = function | {"description": function.get("description")}
    return {"type": "function", "function": function}
