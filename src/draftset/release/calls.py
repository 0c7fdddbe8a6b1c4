"""Which stored attempts a release was made of: its calls.parquet.

It names each by its key and time. An older release gives a place in a segment instead, so
before any segment is rewritten, its calls are saved by name under `store/calls`.
"""

import pyarrow as pa
import pyarrow.parquet as pq

from draftset.errors import InputError
from draftset.release.private import forget_private_parts, holder_of
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import IndexedAttempt, schema_of
from draftset.store.segments import SegmentGone
from draftset.store.store import Store

FILE = "calls.parquet"
SCHEMA = pa.schema(
    {
        "dataset": pa.string(),
        "sample_id": pa.string(),
        "key": pa.string(),
        "created": pa.float64(),
        "last": pa.bool_(),
        "variant": pa.string(),  # an older release lacks it
    }
)
_HEADS = pa.schema(
    map(schema_of(IndexedAttempt).field, ["segment", "group", "row", "key", "created"])
)
_SAVED = "calls"


def read_calls(release: Folder, store: Store) -> pa.Table:
    calls, saved = _read(holder_of(release, FILE), FILE), _saved_name(release)
    if "key" in calls.column_names:
        return calls
    named = None if store.folder.exists(saved) else _by_name(calls, store)
    # Looked for again, because the segments may have been merged meanwhile.
    return _read(store.folder, saved) if store.folder.exists(saved) else named


def save_older_calls(releases: list[Folder], store: Store) -> None:
    """`releases` are oldest first, so the first of the newer kind ends the search."""
    for release in releases:
        if store.folder.exists(_saved_name(release)):
            continue
        try:
            calls = _read(holder_of(release, FILE), FILE)
        except InputError:
            continue  # it has no way to its text as it is
        if "key" in calls.column_names:
            return
        with store.folder.writing(_saved_name(release)) as draft:
            pq.write_table(_by_name(calls, store), draft, compression="zstd")


def forget_other_calls(releases: list[Folder], store: Store) -> None:
    kept = {_saved_name(release) for release in releases}
    saved = (f"{_SAVED}/{name}" for name in (store.folder / _SAVED).names())
    store.folder.remove_files([name for name in saved if name not in kept])
    forget_private_parts(store.output, {each.url.rpartition("/")[2] for each in releases})


def _saved_name(release: Folder) -> str:
    return f"{_SAVED}/{release.url.rpartition('/')[2]}.parquet"


def _read(folder: Folder, name: str) -> pa.Table:
    try:
        return pq.read_table(pa.py_buffer(folder.read(name) or b""))
    except (pa.ArrowInvalid, OSError):
        raise InputError(
            f"{folder.path(name)} is missing or damaged.\n"
            "  Restore it from a backup, or remove that release. A run publishes the latest anew."
        ) from None


def _by_name(calls: pa.Table, store: Store) -> pa.Table:
    """A call whose segment was removed gets no name."""

    def heads(segment: str) -> list[pa.Table]:
        try:
            return [store.segments.heads(segment, None).select(_HEADS.names)]
        except SegmentGone:
            return []

    place = ["segment", "group", "row"]
    found = read_ahead(store.segments.folder, heads, calls["segment"].unique().to_pylist())
    known = pa.concat_tables([_HEADS.empty_table(), *(table for each in found for table in each)])
    return calls.join(known, place).select([name for name in SCHEMA.names if name != "variant"])
