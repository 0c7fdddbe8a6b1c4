"""What a row of a recorded source holds: calls in ids, or replies as text."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.filters import RowFilter
from draftset.prompts.jsonfiles import json_line
from draftset.prompts.literals import as_text
from draftset.prompts.notes import Notes
from draftset.prompts.reading import RowReader
from draftset.prompts.sglang_log import event_of
from draftset.prompts.skips import Skip, check_depth, printable, too_large
from draftset.recipe.dataset import DatasetSettings
from draftset.recorded.id_calls import IdCall
from draftset.recorded.logged import FINISHED, logged_call
from draftset.recorded.masked import has_ids, masked_calls
from draftset.recorded.text_replies import require_rebuildable
from draftset.recorded.text_rows import TextRow

_ID_COLUMNS = "id", "conversation_id", "sample_id"


@dataclass
class IdRow:
    calls: list[IdCall]
    sample_id: str = ""
    is_logged: bool = False


Found: TypeAlias = IdRow | TextRow


class Reader:
    def __init__(self, settings: DatasetSettings, tokenizer: ChatTokenizer, notes: Notes) -> None:
        if tokenizer.family.chat_only:
            raise InputError(
                f"Only a server can parse replies of the {tokenizer.family.name} family, so "
                "recorded ones cannot be gated. Remove `replies: recorded`."
            )
        self.rows = RowReader(settings, notes)
        self._filter = RowFilter(settings)
        self._tokenizer = tokenizer

    def read(self, place: str, given: Any) -> Found | None:
        """Of a line or a row. None for a log's other events. Raises Skip."""
        if given is None:
            raise too_large()
        if not isinstance(given, bytes):
            return self._in_row(place, given)
        event, start = event_of(given)
        if not event:
            value = json_line(given.decode("utf-8-sig", "surrogateescape"))
            if isinstance(value, Skip):  # it may be a log's, and name a user
                raise value.without_quotes()
            return self._in_row(place, value)
        if event != FINISHED:
            return None
        data = given[start:]
        if self._filter and isinstance(row := json_line(data.decode(errors="replace")), dict):
            self._filter.check(row)
        return IdRow([logged_call(data, self._tokenizer)], is_logged=True)

    def check_columns(self) -> None:
        self._filter.check_columns()
        self.rows.check_columns()

    def _in_row(self, place: str, value: Any) -> Found:
        if isinstance(value, dict) and has_ids(value):
            self._filter.check(value)
            own_id = next((value[name] for name in _ID_COLUMNS if name in value), None)
            return IdRow(masked_calls(value, self._tokenizer), printable(as_text(own_id).strip()))
        check_depth(value)
        reading = self.rows.read(place, value)
        if isinstance(reading.outcome, Skip):
            raise reading.outcome
        require_rebuildable(self._tokenizer)
        family, is_logged = self._tokenizer.family, reading.is_logged
        return TextRow.of(reading.row, reading.outcome, family, is_logged=is_logged)
