"""A reply that was saved as text, encoded again. Its ids are close to the sampled ones."""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, Message, Reply, View

# Encoding a reply again gives nearly as many tokens as were sampled, but not quite.
_COUNT_TOLERANCE = 0.01
_CONTENT = "Ccc4"


class Said(NamedTuple):
    reasoning: str
    content: Any
    tool_calls: list[dict[str, Any]]  # with the ids that this family gives them
    finish: Any = "stop"
    sampled: int = 0  # tokens, if the source says

    def is_unparsed(self, family: Family) -> bool:
        content = str(self.content)
        return not self.reasoning and any(marker in content for marker in family.think_markers)


def require_rebuildable(tokenizer: ChatTokenizer) -> None:
    tokenizer.require_template(
        "a reply that is given as text", "Point `model.tokenizer` at a copy that has one."
    )
    if (family := tokenizer.family).chat_only or family.answer_frame:
        raise InputError(f"Replies of the {family.name} family cannot be rebuilt from text.")


def text_reply(tokenizer: ChatTokenizer, call: Call, said: Said, lacked_parser: bool) -> Reply:
    family, content = tokenizer.family, said.content
    finish: Any = "stop" if said.finish == "tool_calls" and said.tool_calls else said.finish
    if finish not in ("stop", "length") or not isinstance(content, str):
        return Reply.failed("error", f"the row has finish_reason {finish!r}, or no text")
    has_thought = bool(said.reasoning) or said.is_unparsed(family)
    if has_thought and not call.thinking:
        return Reply.failed("error", "the row holds reasoning, and thinking is off")
    try:
        prompt_ids, stop = tokenizer.prompt_ids(call), tokenizer.stop_ids[0]
        if said.tool_calls:
            written, stop = _written_calls(tokenizer, call, said.tool_calls)
            content = content + written if content else written.lstrip("\n")
    except TemplateError as error:
        return Reply.failed("template_error", str(error))
    if has_thought:
        is_open = tokenizer.opens_thought(prompt_ids)
        text = _sampled_text(family, said.reasoning, content, finish == "stop", is_open)
    output_ids = tokenizer.encode(text if has_thought else content)
    if np.isin(output_ids, tokenizer.stop_ids).any():
        return Reply.failed("error", "the row's text holds a stop token")
    # With no marker at all, this is a thought cut short or an answer whose thought was lost.
    # Unless it is surely the first, it stays content, and fails the empty_reasoning gate.
    is_whole = abs(said.sampled - len(output_ids)) <= said.sampled * _COUNT_TOLERANCE
    is_cut_thought = finish == "length" and lacked_parser and said.sampled and is_whole
    if finish == "stop":
        output_ids = np.append(output_ids, np.int32(stop))
    is_readable = has_thought or is_cut_thought or not call.thinking
    view = tokenizer.view(call, prompt_ids, output_ids) if is_readable else View(content=content)
    if is_readable and len(view.tool_calls) < len(said.tool_calls):
        return Reply.failed("error", "the chat template does not write its tool calls readably")
    return Reply(finish, prompt_ids, output_ids, view, exact=False)


def _written_calls(
    tokenizer: ChatTokenizer, call: Call, calls: list[dict[str, Any]]
) -> tuple[str, int]:
    """As the template writes them in a history, with the stop token that follows them there."""
    answer: Message = {"role": "assistant", "content": _CONTENT, "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "-"} for each in calls]
    text = tokenizer.render(replace(call, messages=[*call.messages, answer, *results]))
    _, found, after = text.rpartition(_CONTENT)
    ids = tokenizer.encode(after)
    if not (found and len(stops := np.flatnonzero(np.isin(ids, tokenizer.stop_ids)))):
        raise TemplateError("it does not write tool calls after a reply's text")
    return tokenizer.decode(ids[: stops[0]]), int(ids[stops[0]])


def _sampled_text(family: Family, reasoning: str, text: str, is_whole: bool, is_open: bool) -> str:
    """The opening marker belongs to the prompt or to the reply, and never to both."""
    if reasoning:
        # Servers differ on whether the newlines around the markers stay in the fields.
        before, after = family.before_thought, family.after_thought
        reasoning = reasoning.lstrip("\n") if before.endswith("\n") else reasoning
        if text or is_whole:
            reasoning = reasoning.rstrip("\n") if after.startswith("\n") else reasoning
            text = after + (text.lstrip("\n") if after.endswith("\n") else text)
        text = reasoning + text
    if not text.lstrip().startswith(family.think_open):
        return text if is_open else family.before_thought + text
    if is_open:
        return text.lstrip().removeprefix(family.before_thought).removeprefix(family.think_open)
    return text
