"""What a row's columns mean. A new shape is one function, and one line in `_SHAPES`."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from draftset.prompts import glaive, literals
from draftset.prompts.literals import as_text
from draftset.prompts.skips import Skip, quoted
from draftset.recipe.dataset import SourceSettings

Columns: TypeAlias = dict[str, Any]
# Messages and tool declarations, still in the source's dialect.
Written: TypeAlias = tuple[list[Any], Any]

_MESSAGES = ("messages", "conversations", "conversation", "trajectory", "turns")
_REQUESTS = ("body", "responses_create_params")
_PROMPTS = ("prompt", "instruction", "question", "problem", "query", "input")
_ANSWERS = ("response", "output", "completion", "answer", "solution")
_SYSTEMS = ("system", "system_prompt")
_TOOLS = ("tools", "functions", "function")
_IDS = (
    "sample_id",
    "id",
    "custom_id",
    "uuid",
    "prompt_id",
    "question_id",
    "task_id",
    "instance_id",
)
_MEDIA = ("image", "images", "image_url", "video", "videos", "audio", "audios")
_CHOICES = ("choices", "options")
_PLACEHOLDER = re.compile(r"\{(\{\w[\w -]*\})\}|\{(\w[\w -]*)\}")
_LISTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']""")


def column_name(written: object) -> str:
    return re.sub(r"[\s-]+", "_", str(written).strip().lower())


class Shapes:
    """Reads rows by their column names, or as a source's settings say."""

    def __init__(self, settings: SourceSettings) -> None:
        self._template = settings.template
        self._mapped = {key: column_name(name) for key, name in settings.columns if name}
        placeholders = _PLACEHOLDER.findall(self._template)
        self._needed = {column_name(name) for _, name in placeholders if name}
        self._prompt = self._mapped.get("prompt") or self._mapped.get("messages")
        if self._prompt:
            self._needed.add(self._prompt)
        self._seen: tuple[list[Any], list[str]] = [], []
        self._found: set[str] = set()

    def recognises(self, header: Iterable[str]) -> bool:
        names = set(map(column_name, header))
        return self._needed <= names if self._needed else not names.isdisjoint(_SHAPE_OF)

    def read(self, row: dict[str, Any]) -> tuple[str, Written]:
        """The row's own id, or nothing, and what it says."""
        columns = self._columns(row)
        if not self._needed and (medium := _first(columns, _MEDIA)):
            raise Skip("image", f"the row has a value for {medium}, and only text is supported")
        messages, tools = self._prompts(columns)
        system = as_text(self._value(columns, "system", _SYSTEMS))
        if system and not _opens_with_system(messages):
            messages = [{"role": "system", "content": system}, *messages]
        own_id = self._value(columns, "id", _IDS)
        if isinstance(own_id, float) and own_id.is_integer():  # as pandas writes ids with gaps
            own_id = int(own_id)
        return as_text(own_id).strip(), (messages, tools or self._tools(columns))

    def _tools(self, columns: Columns) -> Any:
        value = self._value(columns, "tools", _TOOLS)
        # Code datasets have a column `function` too.
        is_code = isinstance(value, str) and not value.lstrip().startswith(("[", "{"))
        return None if is_code and "tools" not in columns | self._mapped else value

    def absent_columns(self) -> str:
        """Mapped columns that a row may lack, but that no row so far had: likely mistyped."""
        absent = set(self._mapped.values()) - self._needed - self._found
        return listed(sorted(absent)) if absent and self._seen[0] else ""

    def _columns(self, row: dict[str, Any]) -> Columns:
        keys = list(row)
        if keys != self._seen[0]:
            self._seen = keys, [column_name(key) for key in keys]
            self._found.update(name for name in self._mapped.values() if name in self._seen[1])
        columns = dict(zip(self._seen[1], row.values(), strict=True))
        if len(columns) < len(row):
            raise Skip("malformed", f"two columns have one name: {listed(row)}")
        return columns

    def _prompts(self, columns: Columns) -> Written:
        if missing := self._needed - columns.keys():
            raise Skip("unknown_shape", f"no column {listed(missing)} among {listed(columns)}")
        if self._template:
            return [_user(self._filled(columns))], None
        if "messages" in self._mapped:
            return _conversation(columns, self._mapped["messages"])
        if self._prompt:
            return _messages_of(columns[self._prompt]), None
        if name := _first(columns, _SHAPE_OF):
            return _SHAPE_OF[name](columns, name)
        if self.recognises(columns):
            raise Skip("no_prompt", "the prompt is empty")
        raise Skip("unknown_shape", f"no prompt among the columns {listed(columns)}")

    def _filled(self, columns: Columns) -> str:
        values = {name: as_text(columns[name]) for name in self._needed}
        if not any(map(str.strip, values.values())):
            raise Skip("no_prompt", "the template takes nothing from this row")
        return _PLACEHOLDER.sub(lambda m: m[1] or values[column_name(m[2])], self._template)

    def _value(self, columns: Columns, key: str, usual: tuple[str, ...]) -> Any:
        if key in self._mapped:
            return columns.get(self._mapped[key])
        name = _first(columns, usual)
        return columns[name] if name and name not in self._needed else None


def listed(names: Iterable[object]) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join([*shown[:20], "..."] if len(shown) > 20 else shown) or "(none)"


def _is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return value is not None and value != [] and value == value  # pandas writes a gap as NaN


def _first(columns: Columns, names: Iterable[str]) -> str | None:
    for name in names:
        if name in columns and _is_filled(columns[name]):
            return name
    return None


def _user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def _opens_with_system(messages: list[Any]) -> bool:
    first = messages[0] if messages else None
    return isinstance(first, dict) and "system" in (first.get("role"), first.get("from"))


def _structured(value: Any, name: str) -> Any:
    """A cell of a table holds its list or object as text."""
    try:
        return literals.parse(value) if isinstance(value, str) else value
    except ValueError:
        raise Skip("malformed", f"{quoted(name)} is not JSON: {quoted(value)}") from None


def _messages_of(value: Any) -> list[Any]:
    """From a text, a list of messages or of user turns, or (BFCL) a list of messages per turn."""
    if isinstance(value, str) and _LISTED_MESSAGES.match(value):
        try:
            value = literals.parse(value)
        except ValueError:
            return [_user(value)]
    if not isinstance(value, list):
        return [value if isinstance(value, dict) else _user(value)]
    entries = [entry for turn in value for entry in (turn if isinstance(turn, list) else [turn])]
    return [_user(entry) if isinstance(entry, str) else entry for entry in entries]


def _conversation(columns: Columns, name: str) -> Written:
    """OpenAI, ShareGPT, Hermes, UltraChat, SWE-agent, MT-Bench."""
    value = _structured(columns[name], name)
    if not isinstance(value, list):
        if name == "turns" and _first(columns, _PROMPTS):  # there it is a count
            return _prompt(columns, name)
        raise Skip("malformed", f"{quoted(name)} is not a list: {quoted(value)}")
    return _messages_of(value), None


def _request(columns: Columns, name: str) -> Written:
    """OpenAI batch files, and the Responses API."""
    request = columns[name]
    if not isinstance(request, dict):
        return _prompt(columns, name)
    messages = _messages_of(
        request.get("messages") or request.get("input") or request.get("prompt")
    )
    if system := request.get("instructions"):
        messages.insert(0, {"role": "system", "content": system})
    return messages, request.get("tools") or request.get("functions")


def _transcript(columns: Columns, name: str) -> Written:
    """Glaive."""
    if not isinstance(columns[name], str):
        return _conversation(columns, name)
    system, tools = glaive.split_system(as_text(columns.get("system")))
    return [{"role": "system", "content": system}, *glaive.split_chat(columns[name])], tools


def _prompt(columns: Columns, _name: str) -> Written:
    """Alpaca, Dolly, GSM8K, Magicoder, OpenCodeInstruct, BFCL, xLAM."""
    name = _prompt_column(columns)
    messages = _messages_of(columns[name])
    if isinstance(columns[name], (list, dict)) or len(messages) != 1:
        return messages, None
    if extra := _first(columns, ("input", "context") if name == "instruction" else ("context",)):
        messages = [_user(f"{as_text(columns[name])}\n\n{as_text(columns[extra])}")]
    if answer := _first(columns, _ANSWERS):
        messages.append({"role": "assistant", "content": as_text(columns[answer])})
    return [*_earlier_turns(columns.get("history")), *messages], None


def _prompt_column(columns: Columns) -> str:
    names = [name for name in _PROMPTS if name in columns and _is_filled(columns[name])]
    if "instruction" in names and "input" in names:
        names.remove("input")
    if not names:
        if not columns.keys().isdisjoint(_PROMPTS):
            raise Skip("no_prompt", "the prompt is empty")
        if _first(columns, ("text",)):
            return "text"
        raise Skip("unknown_shape", f"no prompt among the columns {listed(columns)}")
    rivals = [name for name in names[1:] if columns[name] != columns[names[0]]]
    if choices := names[0] != "prompt" and _first(columns, _CHOICES):
        rivals.append(choices)
    if rivals:
        both = f"{names[0]!r} and {rivals[0]!r}"
        raise Skip("unknown_shape", f"both {both} could be part of the prompt in {listed(columns)}")
    return names[0]


def _earlier_turns(history: Any) -> list[dict[str, Any]]:
    """Alpaca's `history` holds [question, answer] pairs."""
    messages = []
    for turn in _listed_history(history):
        if isinstance(turn, list) and len(turn) == 2:
            messages += [_user(turn[0]), {"role": "assistant", "content": turn[1]}]
        else:
            messages.append(turn)
    return messages


def _listed_history(history: Any) -> list[Any]:
    if isinstance(history, str) and history.startswith("["):
        history = _structured(history, "history")
    return history if isinstance(history, list) else []


# The first column that a row fills decides.
_SHAPES: list[tuple[tuple[str, ...], Callable[[Columns, str], Written]]] = [
    (_MESSAGES, _conversation),
    (("chat",), _transcript),
    (_REQUESTS, _request),
    ((*_PROMPTS, "text"), _prompt),
]
_SHAPE_OF = {name: shape for names, shape in _SHAPES for name in names}
