"""What to know of how a source was read, before paying for replies to it."""

from draftset.prompts.columns import ColumnUse
from draftset.prompts.skips import listed, printable
from draftset.prompts.sources import Source, files_left_out
from draftset.records import Conversation
from draftset.wording import counted

_CALL_AS_TEXT = "</tool_call>"
_LOGGERS = {"sglang": "SGLang", "litellm": "LiteLLM", "opentelemetry": "OpenTelemetry"}


class Notes:
    def __init__(self, source: Source) -> None:
        self.columns = ColumnUse()
        self.log = ""  # the kind of log that rows are from, if any is
        self._left_out = files_left_out(source)
        self._undeclared = 0  # rows
        self._first_undeclared = ""

    def look_at(self, place: str, conversation: Conversation) -> None:
        if called := _undeclared_calls(conversation):
            self._undeclared += 1
            self._first_undeclared = self._first_undeclared or f"{called} at {place}"

    def lines(self) -> list[str]:
        lines = self.columns.describe() if self.columns.written or not self.log else []
        if self.log:
            lines.append(
                f"Read as a log of {_LOGGERS[self.log]}. What its users wrote is not anonymised."
            )
        if self._undeclared:
            lines.append(
                f"Undeclared tools are called in {counted(self._undeclared, 'row')}, first "
                f"{self._first_undeclared}. The model is not told of them. If a column declares "
                "them, set `columns: {tools: NAME}`."
            )
        if self._left_out:
            lines.append(
                f"Not read: {counted(len(self._left_out), 'file')} of text or sheets, first "
                f"{printable(self._left_out[0])}. If they hold prompts, make a dataset of them."
            )
        return lines


def _undeclared_calls(conversation: Conversation) -> str:
    tools = conversation.tools
    for message in conversation.messages:
        if "tool_calls" in message:
            called = {call["function"]["name"] for call in message["tool_calls"]}
            if names := called.difference(tool["function"]["name"] for tool in tools):
                return listed(sorted(names))
        elif message["role"] == "assistant" and _CALL_AS_TEXT in message["content"][-20:]:
            return "in <tool_call> tags"
    return ""
