"""Keeping and leaving rows by a column's value. A value may name a customer, so none is told."""

from typing import Any

from draftset.errors import InputError
from draftset.prompts.aliases import column_name
from draftset.prompts.columns import Columns
from draftset.prompts.skips import Skip, listed, quoted
from draftset.recipe.dataset import DatasetSettings, SourceSettings


class RowFilter:
    def __init__(self, settings: SourceSettings) -> None:
        rules = {}
        if isinstance(settings, DatasetSettings):
            rules = {"keep_where": settings.keep_where, "leave_where": settings.leave_where}
        self._rules = [
            (key, written, column_name(written), frozenset(values))
            for key, columns in rules.items()
            for written, values in columns.items()
        ]
        self._source = settings.source
        self._unseen = {written: key for key, written, _, _ in self._rules}
        self._has_looked = False

    def __bool__(self) -> bool:
        return bool(self._rules)

    def check(self, row: dict[str, Any]) -> None:
        columns, problem = Columns(row, {}), ""
        self._has_looked = True
        for key, written, path, values in self._rules:  # each, so as to know which columns exist
            matches = False
            if columns.has(path):
                self._unseen.pop(written, None)
                matches = not values.isdisjoint(_texts(columns.values[path]))
            if matches == (key == "leave_where"):
                problem = problem or f"`{key}` leaves it out by its {quoted(written)}"
        if problem:
            raise Skip("filtered", problem)

    def check_columns(self) -> None:
        if self._has_looked and self._unseen:
            keys = " and ".join(f"`{key}`" for key in sorted(set(self._unseen.values())))
            raise InputError(
                f"No row of {self._source} has the column {listed(self._unseen)}. Check {keys}."
            )


def _texts(cell: Any) -> list[str]:
    """A list, such as one of tags, has each of its values."""
    return [
        _text(each) for each in (cell if isinstance(cell, list) else [cell]) if each is not None
    ]


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # as pandas writes ids with gaps
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
