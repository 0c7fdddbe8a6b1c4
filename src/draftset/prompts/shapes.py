"""What a row's columns mean. A new shape is one function, and one line in `_SHAPES`."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from draftset.prompts import glaive, losses, transcripts
from draftset.prompts.aliases import COLUMNS, ROLES, column_name
from draftset.prompts.beside import Beside
from draftset.prompts.cells import messages_of, system_content, user_message
from draftset.prompts.columns import Columns, ColumnUse, is_filled
from draftset.prompts.files import ColumnsUnclear
from draftset.prompts.literals import as_text
from draftset.prompts.messages import NEXT_TURN, content_of
from draftset.prompts.skips import Skip, listed, quoted
from draftset.recipe.dataset import SourceSettings

# Messages and tool declarations, still in the source's dialect.
Written: TypeAlias = tuple[list[Any], Any]

_PLACEHOLDER = re.compile(r"\{(\{\w[\w -]*\})\}|\{(\w[\w -]*)\}")
_LIST = re.compile(r"\s*\[(?!INST\])")
_ONE_MESSAGE = ("text", "content", "message", "value")
_NO_PARENT = ("-1", "-1.0", "null", "none", "nan")


class Shapes:
    """Reads rows by their column names, or as a source's settings say."""

    def __init__(self, settings: SourceSettings, use: ColumnUse, *, needs_whole: bool) -> None:
        """Without `needs_whole`, a question will do without its options or its passage."""
        self._template = settings.template
        self._mapped = {key: column_name(name) for key, name in settings.columns if name}
        placeholders = _PLACEHOLDER.findall(self._template)
        needed = [column_name(name) for _, name in placeholders if name]
        self._prompt = self._mapped.get("prompt") or self._mapped.get("messages")
        self._needed = list(dict.fromkeys([self._prompt] if self._prompt else needed))
        self._beside = Beside(self._mapped, self._needed)
        self._use = use
        self._needs_whole = needs_whole

    def recognises(self, header: Iterable[str]) -> bool:
        names = set(map(column_name, header))
        if self._needed:
            return all(name in names or name.partition(".")[0] in names for name in self._needed)
        return not names.isdisjoint(_PROMPT_COLUMNS)

    def read(self, row: dict[str, Any]) -> tuple[str, Written]:
        """The row's own id, or nothing, and what it says."""
        columns = self._use.columns(row)
        if "media" in columns.named and not self._needed:
            losses.check_media(columns)
        if "speaker" in columns.named and not self._template:
            self._check_opens(columns)
        written = self._beside.completed(columns, *self._prompts(columns))
        return self._beside.own_id(columns), written

    def absent_columns(self) -> str:
        """Mapped columns that a row may lack, but that no row so far had: likely mistyped."""
        absent = set(self._mapped.values()).difference(
            self._needed, self._use.written, self._use.used
        )
        return listed(sorted(absent)) if absent and self._use.written else ""

    def _check_opens(self, columns: Columns) -> None:
        """Where each row is one message, only a conversation's first can stand alone."""
        name = columns.first("speaker")
        speaker = column_name(columns.values[name]) if name else ""
        is_job = speaker == "developer" and "parent" not in columns.named
        role = None if is_job else ROLES.get(speaker)
        sources = self._needed or (columns.first(meaning) for meaning, _ in _SHAPES)
        if not (name and role and next(filter(None, sources), None) in _ONE_MESSAGE):
            return
        columns.take(name, "speaker")
        if parent := columns.first("parent"):
            parent = None if str(columns.take(parent, "parent")).lower() in _NO_PARENT else parent
        if role != "user" and not (self._needed or "parent" in columns.named):
            raise ColumnsUnclear(
                f"Each row is one message, as {quoted(name)} shows, and no column says which open "
                "a conversation.\n  Put each conversation in one row, as `messages`. To ask each "
                "user message by itself, set `columns: {prompt: text}`. If the column names no "
                'speaker, set `template: "{text}"`.'
            )
        if role != "user" or parent:
            raise Skip(
                "not_an_opening", "the row is a reply or a follow-up, and cannot stand alone"
            )

    def _prompts(self, columns: Columns) -> Written:
        if not (self._needed or self._template):
            return self._recognised(columns)
        if missing := [name for name in self._needed if not columns.has(name)]:
            among = listed(columns.header.names)
            raise Skip("unknown_shape", f"no column {listed(missing)} among {among}")
        if not self._prompt:
            return [user_message(self._filled(columns))], None
        if "messages" in self._mapped:
            return _listed_conversation(columns, self._prompt), None
        return messages_of(columns.take(self._prompt, "prompt")), None

    def _recognised(self, columns: Columns) -> Written:
        for meaning, shape in _SHAPES:
            if meaning in columns.named and (name := columns.first(meaning)):
                return shape(columns, name) or self._question(columns)
        if self.recognises(columns.values):
            raise Skip("no_prompt", "the prompt is empty")
        raise Skip("unknown_shape", f"no prompt among the columns {listed(columns.values)}")

    def _question(self, columns: Columns) -> Written:
        """Alpaca, Dolly, GSM8K, Magicoder, OpenCodeInstruct, Self-Instruct, BFCL, xLAM."""
        name = _prompt_column(columns)
        value = columns.take(name, "prompt")
        split = transcripts.in_document if name == "text" else transcripts.in_prompt
        messages = (isinstance(value, str) and split(value)) or messages_of(value)
        if name == "input" and isinstance(value, list) and columns.filled(["instructions"]):
            system = system_content(columns.take("instructions", "system"))  # the Responses API
            messages.insert(0, {"role": "system", "content": system})
        if isinstance(value, (list, dict)) or len(messages) != 1:
            return messages, None
        if extra := _input_column(columns, name):
            messages = [
                user_message(f"{as_text(value)}\n\n{as_text(columns.take(extra, 'prompt'))}")
            ]
        if self._needs_whole and not losses.PARTS.isdisjoint(columns.named):
            losses.check_whole(columns, name, extra, as_text(content_of(messages[0])))
        if answer := columns.first("answer"):
            recorded = as_text(columns.take(answer, "recorded answer"))
            messages.append({"role": "assistant", "content": recorded})
        if "history" in columns.values:
            messages = [*_earlier_turns(columns), *messages]
        return messages, None

    def _filled(self, columns: Columns) -> str:
        values = {name: as_text(columns.take(name, "prompt")) for name in self._needed}
        if not any(map(str.strip, values.values())):
            raise Skip("no_prompt", "the template takes nothing from this row")
        return _PLACEHOLDER.sub(lambda m: m[1] or values[column_name(m[2])], self._template)


def _listed_conversation(columns: Columns, name: str) -> list[Any]:
    value = columns.structured(name)
    if not isinstance(value, list):
        raise Skip("malformed", f"{quoted(name)} is not a list: {quoted(value)}")
    columns.take(name, "messages")
    return messages_of(value)


def _conversation(columns: Columns, name: str) -> Written | None:
    """OpenAI, ShareGPT, Hermes, UltraChat, SWE-agent, Gemini, MT-Bench."""
    value = columns.values[name]
    if isinstance(value, str) and not _LIST.match(value):
        if messages := transcripts.in_document(value):
            columns.take(name, "messages")
            return messages, None
        if name in COLUMNS["other_messages"]:
            return None
    if name == "turns":
        if columns.first("prompt") and not isinstance(columns.structured(name), list):
            return None  # there it is a count
        return _listed_conversation(columns, name), None
    messages = _listed_conversation(columns, name)
    if NEXT_TURN in messages and all(isinstance(each, str) for each in columns.structured(name)):
        raise Skip(
            "unknown_shape",
            f"{name!r} does not say who speaks; if all are the user's, set `columns: "
            f"{{messages: {name}}}`, and for the first alone `columns: {{prompt: {name}.0}}`",
        )
    return messages, None


def _request(columns: Columns, name: str) -> Written | None:
    """Batch files of OpenAI, Anthropic and Gemini, and the Responses API."""
    request = columns.inside(name)
    if request is None or (isinstance(columns.values[name], str) and columns.first("prompt")):
        return None
    asked = request.filled(("messages", "input", "prompt", "contents"))
    if not asked:
        return None
    messages = messages_of(request.take(asked[0], "messages"))
    if systems := request.filled(("instructions", *COLUMNS["system"])):
        system = system_content(request.take(systems[0], "system"))
        messages.insert(0, {"role": "system", "content": system})
    declared = request.first("tools")
    return messages, declared and request.take(declared, "tools")


def _chat(columns: Columns, name: str) -> Written | None:
    """Glaive."""
    if not isinstance(columns.values[name], str):
        return _conversation(columns, name)
    written = columns.take("system", "system") if "system" in columns.values else ""
    system, declared = glaive.split_system(as_text(written))
    if not system:  # so that its bare label is not taken for one
        columns.values = columns.values | {"system": None}
    turns = glaive.split_chat(columns.take(name, "messages"))
    return [{"role": "system", "content": system}, *turns], declared


def _question(_columns: Columns, _name: str) -> None:
    return None


def _prompt_column(columns: Columns) -> str:
    values, usual = columns.values, columns.named.get("prompt", ())
    if len(usual) == 1 and is_filled(values[usual[0]]):
        return usual[0]
    names = columns.filled(usual)
    if "input" in names and "instruction" in names:
        names.remove("input")
    if not names:
        if usual:
            raise Skip("no_prompt", "the prompt is empty")
        if columns.first("text"):
            return "text"
        raise Skip("unknown_shape", f"no prompt among the columns {listed(values)}")
    for rival in names[1:]:
        if values[rival] != values[names[0]]:
            both = f"both {names[0]!r} and {rival!r}"
            raise Skip("unknown_shape", f"{both} could be part of the prompt in {listed(values)}")
    return names[0]


def _input_column(columns: Columns, name: str) -> str:
    """The one whose text follows the prompt's, if any."""
    names = columns.filled(("input", "context") if name == "instruction" else ("context",))
    if not names and "instances" in columns.values:
        # Arrow turns a list of objects into an object of lists.
        names = columns.filled(filter(columns.has, ("instances.0.input", "instances.input.0")))
    return names[0] if names else ""


def _earlier_turns(columns: Columns) -> list[Any]:
    """Alpaca's `history` holds [question, answer] pairs."""
    history = columns.values["history"]
    if isinstance(history, str) and history.startswith("["):
        history = columns.structured("history")
    messages = []
    for turn in history if isinstance(history, list) else ():
        columns.take("history", "messages")
        if isinstance(turn, list) and len(turn) == 2:
            messages += [user_message(turn[0]), {"role": "assistant", "content": turn[1]}]
        else:
            messages.append(turn)
    return messages


# The first column that a row fills decides. A shape that gives None leaves the row to be read as
# one question.
_SHAPES: list[tuple[str, Callable[[Columns, str], Written | None]]] = [
    ("messages", _conversation),
    ("chat", _chat),
    ("request", _request),
    ("prompt", _question),
    ("text", _question),
    ("other_messages", _conversation),
    ("other_request", _request),
]
_PROMPT_COLUMNS = {
    name for meaning, _ in _SHAPES if meaning != "other_request" for name in COLUMNS[meaning]
}
