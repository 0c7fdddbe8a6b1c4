"""A row's columns by what they mean, and a record of which ones were used."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from draftset.prompts import literals
from draftset.prompts.aliases import COLUMNS, OPTION_COLUMN, column_name
from draftset.prompts.skips import Skip, listed, quoted

_MOST_NAMES = 1000  # that are remembered, as every row may have keys of its own


class _Header(NamedTuple):
    names: list[str]
    written: dict[str, str]
    are_as_written: bool
    by_meaning: dict[str, list[str]]


@lru_cache(maxsize=64)
def _header(keys: tuple[Any, ...]) -> _Header:
    names = list(map(column_name, keys))
    by_meaning = {key: [name for name in usual if name in names] for key, usual in COLUMNS.items()}
    by_meaning["option"] = list(filter(OPTION_COLUMN.fullmatch, names))
    written = dict(zip(names, map(str, keys), strict=True))
    return _Header(names, written, tuple(names) == keys, {k: n for k, n in by_meaning.items() if n})


class ColumnUse:
    """Over the rows of a source."""

    def __init__(self) -> None:
        self.written: dict[str, str] = {}  # each column as the source spells it
        self.used: dict[str, str] = {}  # what a column, or `column.key`, was taken for
        self._last: _Header | None = None

    def columns(self, row: dict[str, Any]) -> "Columns":
        columns = Columns(row, self.used)
        if columns.header is not self._last and len(self.written) < _MOST_NAMES:
            self._last = columns.header
            self.written |= columns.header.written
        return columns

    def describe(self) -> list[str]:
        roles: dict[str, list[str]] = {}
        for name, role in self.used.items():
            roles.setdefault(role, []).append(self.written.get(name, name))
        used = "; ".join(f"{listed(names)} as {role}" for role, names in roles.items())
        taken = {*self.used, *(name.partition(".")[0] for name in self.used)}
        left = [written for name, written in self.written.items() if name not in taken]
        return [f"Columns used: {used or 'none'}.", f"Columns ignored: {listed(left)}."]


class Columns:
    __slots__ = ("_inside", "_used", "header", "named", "values")

    def __init__(self, row: dict[str, Any], used: dict[str, str], inside: str = "") -> None:
        self.header = header = _header(tuple(row))
        self.named = header.by_meaning
        self.values = row
        self._used = used
        self._inside = inside
        if not header.are_as_written:
            self.values = dict(zip(header.names, row.values(), strict=True))
            if len(self.values) < len(row) and not inside:
                raise Skip("malformed", f"two columns have one name: {listed(row)}")

    def first(self, meaning: str) -> str | None:
        for name in self.named.get(meaning, ()):
            if is_filled(self.values[name]):
                return name
        return None

    def filled(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.values and is_filled(self.values[name])]

    def as_written(self, names: list[str]) -> list[str]:
        return [self.header.written.get(name, name).strip() for name in names]

    def take(self, name: str, role: str) -> Any:
        self._used[self._inside + name] = role
        return self.values[name]

    def inside(self, name: str) -> "Columns | None":
        """The keys of a column that holds an object, or its text."""
        value = self.values[name]
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError, Skip):
                value = literals.parse(value)
        path = f"{self._inside}{name}."
        return Columns(value, self._used, path) if isinstance(value, dict) else None

    def has(self, path: str) -> bool:
        """Finds a column, or a place in one such as `metadata.tools` or `turns.0`."""
        if path in self.values:
            return True
        above, _, step = path.rpartition(".")
        if not (above and self.has(above)):
            return False
        value = self.values[above]
        with suppress(ValueError):
            value = literals.parse(value) if isinstance(value, str) else value
        places = value.items() if isinstance(value, dict) else ()
        for key, inner in enumerate(value) if isinstance(value, list) else places:
            if column_name(key) == step:
                self.values = self.values | {path: inner}
        return path in self.values

    def structured(self, name: str) -> Any:
        """A cell of a table holds its list or object as text."""
        value = self.values[name]
        try:
            return literals.parse(value) if isinstance(value, str) else value
        except ValueError:
            raise Skip("malformed", f"{quoted(name)} is not JSON: {quoted(value)}") from None


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    return value is not None and value != [] and value == value  # pandas writes a gap as NaN
