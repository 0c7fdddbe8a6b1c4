"""What a source's files were like when it was read, and what tells damage from an edit.

No sign proves anything alone: a log that is being written has a torn end, and every disk has a
`lost+found` that cannot be listed. Each counts only where rows that were there before are gone.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from draftset.digest import digest
from draftset.prompts.files import LOG, SHEETS, SourceFile, format_of
from draftset.prompts.jsonfiles import rows_span_lines
from draftset.wording import counted

_ARROW_END = bytes(4)  # a stream ends with a message of length zero
_HAND_EDIT_ROWS = 5  # deleting a few rows in an editor can take the last line break with them
_SHARD_NUMBER = re.compile(r"\d+(?=-of-\d+[^/]*$)")  # train-00002-of-00005.parquet


class FileFacts(BaseModel, frozen=True):
    rows: int  # a torn one aside
    first: str = (
        ""  # the digest of its first conversation or record, which a rotated log does not keep
    )
    torn: str = ""  # the digest of a last line that is unfinished and cannot be parsed
    is_closed: bool = True  # False if a table lacks its last line break, or Arrow its end marker

    @classmethod
    def of(cls, file: SourceFile, rows: int, first: str, ends_unparsed: bool) -> "FileFacts":
        """A table or an Arrow stream that is cut short can still parse, so its end is looked at."""
        kind = format_of(file.name)
        if kind == ".arrow":
            return cls(rows=rows, first=first, is_closed=file.tail().endswith(_ARROW_END))
        is_table, never_torn = kind in (".csv", ".tsv", ".txt"), kind in (".parquet", LOG, *SHEETS)
        if not is_table and (not ends_unparsed or never_torn or rows_span_lines(file)):
            return cls(rows=rows, first=first)
        unfinished = re.split(rb"[\r\n]", file.tail())[-1].strip()
        torn = digest(unfinished) if unfinished and ends_unparsed else ""
        return cls(rows=rows - bool(torn), first=first, torn=torn, is_closed=not unfinished)

    def begins_as(self, earlier: "FileFacts") -> bool:
        return bool(self.first) and self.first == earlier.first


class Survey(BaseModel, frozen=True):
    conversations: int  # usable, distinct and within `criteria`, before any limit
    garbled: int  # rows that are not valid JSON, CSV or text
    source: str = ""  # as the recipe has it
    files: dict[str, FileFacts] = {}  # empty if only a manifest tells of the source
    unlisted: dict[str, str] = {}  # folders whose files are missing from it, and why
    is_log: bool = False  # its files are written to and rotated, and old ones are removed
    criteria: dict[str, Any] = {}  # the recipe's `languages` and bounds on length, where it has any

    def narrowed_since(self, earlier: "Survey") -> list[str]:
        """The keys that now leave out rows which they let in before."""
        now, then = self.criteria.get, earlier.criteria.get
        languages, fewest, most = "languages", "min_prompt_tokens", "max_prompt_tokens"
        lost = set(then(languages, ["any"])) - set(now(languages, []))
        is_narrower = {
            languages: now(languages) and lost,
            fewest: now(fewest, 0) > then(fewest, 0),
            most: now(most, math.inf) < then(most, math.inf),
        }
        return [key for key, has_narrowed in is_narrower.items() if has_narrowed]

    @staticmethod
    def count_garbled(skipped: dict[str, int]) -> int:
        return skipped.get("malformed", 0) + skipped.get("bad_text", 0)


def describe_unlisted(unlisted: dict[str, str]) -> list[str]:
    return [f"Cannot list {folder}: {why}." for folder, why in unlisted.items()]


def signs_of_damage(before: Survey, now: Survey, is_large_drop: bool) -> list[str]:
    """A sentence for each. With none, what was lost may have been removed on purpose."""
    lost, garbled = before.conversations - now.conversations, now.garbled - before.garbled
    # A file that was not read before has nothing to be compared with, so the whole must tell.
    suspects_new_files = is_large_drop or (not before.files and lost > 0 and garbled > 0)
    suspects_any_file = lost > 0
    if now.is_log:
        suspects_new_files = suspects_any_file = False
        garbled -= sum(bool(file.torn) for file in now.files.values())
    signs = list(_vanished(before, now))
    if is_large_drop and not before.files:
        signs += describe_unlisted(now.unlisted)
    for name, file in now.files.items():
        earlier = before.files.get(name)
        if earlier is None:
            if file.torn and suspects_new_files:
                signs.append(f"{name} ends in the middle of a row.")
        elif (suspects_any_file or file.begins_as(earlier)) and (how := _how_cut(earlier, file)):
            signs.append(f"{name} {how}. It had {counted(earlier.rows, 'row')}.")
    if not signs and is_large_drop and garbled * 2 >= lost:
        signs.append(f"Rows that cannot be parsed went from {before.garbled:,} to {now.garbled:,}.")
    return signs


def _how_cut(earlier: FileFacts, file: FileFacts) -> str:
    if file.rows >= earlier.rows:
        return ""
    if file.torn not in ("", earlier.torn):
        return f"ends in the middle of row {file.rows + 1:,}"
    if not file.rows:
        return "is empty"
    lost_its_end = earlier.is_closed and not file.is_closed and file.begins_as(earlier)
    if lost_its_end and earlier.rows - file.rows >= _HAND_EDIT_ROWS:
        return f"stops in row {file.rows:,}, without the line break or end marker that it had"
    return ""


def _vanished(before: Survey, now: Survey) -> Iterator[str]:
    gone = [name for name in before.files if name not in now.files]
    yield from describe_unlisted(
        {
            folder: why
            for folder, why in now.unlisted.items()
            if any(name.startswith(f"{folder}/") for name in gone)
        }
    )
    sets = {_SHARD_NUMBER.sub("*", name) for name in now.files if name in before.files}
    for name in gone:
        if now.source == before.source and _SHARD_NUMBER.sub("*", name) in sets:
            yield f"{name} is missing from its numbered set."
