"""Telling a log's records from other rows, whatever file they are in."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from draftset.prompts import litellm_log, otel_log, sglang_log
from draftset.prompts.files import LOG, Rows, SourceFile, Unreadable, format_of
from draftset.prompts.jsonfiles import json_rows, line_rows
from draftset.prompts.logged_calls import LoggedCall
from draftset.prompts.skips import Skip, is_too_deep, too_deep

_TELLING = otel_log.COLUMNS | {"call_type", "event"}
_BATCH = re.compile(rb'(\xef\xbb\xbf)?\s*\{ ?"resource(Spans|Logs)"')
_MAX_BATCH_SIZE = 256_000_000  # an exporter puts hundreds of calls on a line


class Record(NamedTuple):
    log: str  # its kind
    row: dict[str, Any]  # with the columns that a filter may name
    call_in: Callable[[dict[str, Any]], LoggedCall]


def record_of(row: dict[str, Any]) -> Record | None:
    if _TELLING.isdisjoint(row):
        return None
    if litellm_log.is_payload(row):
        return Record("litellm", row, litellm_log.call_in)
    if sglang_log.is_request(row):
        return Record("sglang", row, sglang_log.call_in)
    flat = otel_log.as_record(row)
    return Record("opentelemetry", flat, otel_log.call_in) if flat else None


def _records_in(value: Any) -> Iterable[Any]:
    """The value itself, unless it is a batch of records."""
    if isinstance(value, list) and value and litellm_log.is_payload(value[0]):
        return value
    if not (isinstance(value, dict) and ("resourceSpans" in value or "resourceLogs" in value)):
        return (value,)
    try:
        return [too_deep() if is_too_deep(r) else r for r in otel_log.records_in_batch(value)]
    except RecursionError:
        return (too_deep(),)
    except Skip as skip:
        return (skip,)


def json_or_log_rows(file: SourceFile) -> Rows:
    """The first line decides, as a log may go by any of these names."""
    if _BATCH.match(head := _head(file)):
        rows = line_rows(file, _MAX_BATCH_SIZE)
    elif format_of(file.name) == LOG or _is_sglangs(head):
        rows = sglang_log.request_rows(file)
    else:
        rows = json_rows(file)
    return ((line, record) for line, value in rows for record in _records_in(value))


def holds_batches(file: SourceFile) -> bool:
    """Whether a line of it is many rows."""
    return bool(_BATCH.match(_head(file)))


def _head(file: SourceFile) -> bytes:
    with file.binary() as data:
        return data.read(400)


def _is_sglangs(head: bytes) -> bool:
    try:
        return sglang_log.event_of(head)[0].startswith("request.")
    except Unreadable:
        return True
