"""What a row has beside its messages, whatever its shape: a system prompt, tools and an id."""

from collections.abc import Iterable
from typing import Any

from draftset.prompts import tools
from draftset.prompts.cells import system_content
from draftset.prompts.columns import Columns, is_filled
from draftset.prompts.literals import as_text
from draftset.prompts.messages import content_of

_BESIDE = frozenset(("system", "tools", "other_tools", "holder"))


class Beside:
    def __init__(self, mapped: dict[str, str], needed: list[str]) -> None:
        """`mapped` is the source's `columns`, and `needed` are those that make its prompt."""
        self._mapped = mapped
        self._needed = needed

    def completed(
        self, columns: Columns, messages: list[Any], declared: Any
    ) -> tuple[list[Any], Any]:
        """The messages and tools, with what they lack of their own."""
        if self._mapped or not _BESIDE.isdisjoint(columns.named):
            holders = _holders(columns)
            if not _opens_with_system(messages) and (system := self._system(columns, holders)):
                messages = [{"role": "system", "content": system}, *messages]
            declared = declared or self._tools(columns, holders)
        return messages, declared

    def own_id(self, columns: Columns) -> str:
        own_id = self._value(columns, "id")
        if isinstance(own_id, float) and own_id.is_integer():  # as pandas writes ids with gaps
            own_id = int(own_id)
        return as_text(own_id).strip()

    def _system(self, columns: Columns, holders: Iterable[Columns]) -> Any:
        if is_filled(value := self._value(columns, "system")) or "system" in self._mapped:
            return system_content(value)
        for holder in holders:
            # Among metadata, `system` is as likely a computer.
            if (name := holder.first("system")) and name != "system":
                return system_content(holder.take(name, "system"))
        return None

    def _tools(self, columns: Columns, holders: Iterable[Columns]) -> Any:
        if "tools" in self._mapped:
            return self._value(columns, "tools")
        if (name := columns.first("tools")) and name not in self._needed:
            value = columns.values[name]
            # Code datasets have a column `function` too.
            is_code = isinstance(value, str) and not value.lstrip().startswith(("[", "{"))
            if value not in ("[]", "null") and (name == "tools" or not is_code):
                return columns.take(name, "tools")
        found = _likely_tools(columns, "other_tools") if "other_tools" in columns.named else []
        for holder in holders:
            found += _likely_tools(holder, "tools") + _likely_tools(holder, "other_tools")
        return found

    def _value(self, columns: Columns, key: str) -> Any:
        if name := self._mapped.get(key):
            return columns.take(name, key) if columns.has(name) else None
        name = columns.first(key) if key in columns.named else None
        return columns.take(name, key) if name and name not in self._needed else None


def _holders(columns: Columns) -> list[Columns]:
    return list(filter(None, map(columns.inside, columns.named.get("holder", ()))))


def _likely_tools(columns: Columns, meaning: str) -> list[Any]:
    names = [name for name in columns.named.get(meaning, ()) if name != "function"]
    found = {name: tools.if_declarations(columns.values[name]) for name in names}
    for name in filter(found.get, names):
        columns.take(name, "tools")
    return [tool for declared in found.values() for tool in declared]


def _opens_with_system(messages: list[Any]) -> bool:
    first = messages[0] if messages else None
    is_system = isinstance(first, dict) and "system" in (first.get("role"), first.get("from"))
    return is_system and is_filled(content_of(first))
