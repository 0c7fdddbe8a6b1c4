"""The rules that the gates last used, kept in the store for commands that load no tokenizer."""

from typing import Any

import msgspec
from pydantic import BaseModel

from draftset.families.family import Family
from draftset.gates.verdict import Rules
from draftset.store.store import Store

_NOTE = "rules"


class _Note(BaseModel):
    family: Family
    rest: dict[str, Any]


def remember_rules(store: Store, rules: Rules) -> None:
    fields = msgspec.structs.asdict(rules)
    store.write_note(_NOTE, _Note(family=fields.pop("family"), rest=msgspec.to_builtins(fields)))


def last_rules(store: Store) -> Rules | None:
    if (note := store.read_note(_NOTE, _Note)) is None:
        return None
    return msgspec.convert(note.rest | {"family": note.family}, Rules)
