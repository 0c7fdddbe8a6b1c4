"""Storing the selected replies of a recorded source that the store lacks."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from draftset.ledger.ledger import Ledger
from draftset.prompts.archives import unpacked
from draftset.prompts.files import SourceFile
from draftset.prompts.notes import Notes
from draftset.prompts.prepare import naming
from draftset.prompts.reading import naming_faults
from draftset.prompts.selection import conversations
from draftset.prompts.skips import Skip, printable
from draftset.recorded.catalog import Catalog, KnownFile
from draftset.recorded.dataset import RecordedDataset
from draftset.recorded.id_calls import IdChecks
from draftset.recorded.lines import Lines, head_of, is_of_lines
from draftset.recorded.prepare import calls_of
from draftset.recorded.reader import Found, Reader
from draftset.recorded.text_rows import TextRow
from draftset.records import Attempt, Call, Origin, Reply
from draftset.store.attempts import PackedAttempt, pack
from draftset.store.segments import new_name

logger = logging.getLogger(__name__)

_SEGMENT_BYTES = 32 << 20
_BEYOND_THE_BUDGET = 1.1  # for rejects, and since a text's tokens are only guessed


class Intake:
    """Attempts on their way into segments. They need no journal, since their source has them."""

    def __init__(self, ledger: Ledger, check: Callable[[], None]) -> None:
        """`check` raises if the run has stopped, or has lost its lease."""
        self.count = 0
        self._ledger = ledger
        self._check = check
        self._waiting: list[PackedAttempt] = []
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self._write()

    def add(self, packed: PackedAttempt) -> None:
        self.count += 1
        self._waiting.append(packed)
        self._size += len(packed.prompt_ids) + 2 * len(packed.output_ids) + len(packed.call) + 500
        if self._size >= _SEGMENT_BYTES:
            self._write()

    def _write(self) -> None:
        self._check()
        self._ledger.store.segments.write(f"{new_name()}.parquet", self._waiting)
        self._waiting, self._size = [], 0


def missing_rows(ledger: Ledger) -> dict[int, dict[int, str]]:
    """By file, where each row lies that has a call to take, with its sample's id."""
    return _survey(ledger, _BEYOND_THE_BUDGET)[0]


def likely_tokens(ledger: Ledger) -> float:
    """The supervised tokens that the source holds, counted no further than the budget."""
    return _survey(ledger, 1)[1]


def _survey(ledger: Ledger, margin: float) -> tuple[dict[int, dict[int, str]], float]:
    index, tokens = ledger.store.index(ledger.rules), 0.0
    wanted: dict[int, dict[int, str]] = defaultdict(dict)
    for conversation in conversations(ledger.selection, ledger.store.output):
        for call in conversation.recorded:
            if attempts := index.attempts(ledger.keys.of_recorded(call.digest)):
                tokens += 0 if ledger.reason(attempts[-1]) else attempts[-1].output_tokens
            else:
                wanted[call.file][call.at] = conversation.sample_id
                tokens += call.tokens / margin
        if tokens >= ledger.budget:
            break
    return wanted, tokens


def take(dataset: RecordedDataset, ledger: Ledger, round: float, check: Callable[[], None]) -> int:
    """How many replies it stored. It goes round again while a budget is not filled."""
    taken = 0
    with naming(dataset.name):
        while wanted := missing_rows(ledger):
            with Intake(ledger, check) as intake:
                _Taking(dataset, ledger, wanted, round, intake).run()
            taken += intake.count
            if not (intake.count and ledger.settings.token_budget):
                break
    return taken


class _Taking:
    def __init__(
        self,
        dataset: RecordedDataset,
        ledger: Ledger,
        wanted: dict[int, dict[int, str]],
        round: float,
        intake: Intake,
    ) -> None:
        self._dataset = dataset
        self._ledger = ledger
        self._index = ledger.store.index(ledger.rules)
        self._wanted = wanted
        self._origin = Origin(round=round)
        self._intake = intake
        self._checks = IdChecks(dataset.tokenizer)
        self._catalog: Catalog = dataset.catalog()
        self._by_stamp: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        self._by_head: dict[str, list[int]] = defaultdict(list)
        for number, known in self._catalog.files.items():
            self._by_stamp[known.holder, known.stamp][known.name] = number
            self._by_head[known.head].append(number)
        self._unchanged: dict[str, int] = {}  # what the holder in hand has, if it is as it was read
        self._keys: set[str] = set()

    def run(self) -> None:
        if source := self._dataset.source(self._catalog):
            self._reader = Reader(self._dataset.settings, self._dataset.tokenizer, Notes(source))
            for file in unpacked(source.files(self._is_not_wanted)):
                with naming_faults(printable(file.name)), suppress(FileNotFoundError):
                    for number in self._numbers_of(file):
                        self._take_from(file, self._wanted.pop(number))
        if count := sum(map(len, self._wanted.values())):
            logger.warning(
                "%s: %d rows were moved while they were read.", self._dataset.name, count
            )

    def _is_not_wanted(self, name: str, stamp: str) -> bool:
        self._unchanged = self._by_stamp.get((printable(name), stamp), {})
        return not self._wanted or bool(
            self._unchanged and self._wanted.keys().isdisjoint(self._unchanged.values())
        )

    def _numbers_of(self, file: SourceFile) -> list[int]:
        """A log may have grown, or have been rotated, since it was read."""
        if self._unchanged:
            return [n for n in [self._unchanged.get(printable(file.name), 0)] if n in self._wanted]
        if not (is_of_lines(file) and (head := head_of(file))):
            return []
        alike = (n for n in self._by_head[head] if n in self._wanted)
        return [n for n in alike if _goes_on(self._catalog.files[n], file)]

    def _take_from(self, file: SourceFile, wanted: dict[int, str]) -> None:
        for at, given in self._given(file, wanted):
            with suppress(Skip):  # it has changed since, and its calls stay pending
                if found := self._reader.read(printable(file.name), given):
                    self._store(found, wanted[at])

    def _given(self, file: SourceFile, wanted: dict[int, str]) -> Iterator[tuple[int, object]]:
        if is_of_lines(file):
            with Lines(file) as lines:
                for at in sorted(wanted):
                    lines.go_to(at)
                    yield at, next(iter(lines), None)
        else:
            rows = zip(range(max(wanted) + 1), self._reader.rows.values(file), strict=False)
            yield from ((at, value) for at, (_, value) in rows if at in wanted)

    def _store(self, found: Found, sample_id: str) -> None:
        dataset = self._dataset
        if isinstance(found, TextRow):
            names = calls_of(dataset.name_of(found), len(found.replies))
            answers = found.answered(dataset.tokenizer, dataset.sampling)
            for turn, (name, answer) in enumerate(zip(names, answers, strict=True)):
                if key := self._missing_key(name):
                    self._add(key, sample_id, turn, *answer)
        else:
            for turn, call in enumerate(found.calls):
                if key := self._missing_key(call.digest.hex()):
                    self._add(key, sample_id, turn, *self._checks.answered(call), False)

    def _missing_key(self, call: str) -> str:
        key = self._ledger.keys.of_recorded(call)
        return "" if key in self._keys or self._index.attempts(key) else key

    def _add(
        self, key: str, sample_id: str, turn: int, call: Call, reply: Reply, extends: bool
    ) -> None:
        self._keys.add(key)
        names, now = (key, self._dataset.name, sample_id, 0, turn), self._origin.round
        attempt = Attempt(*names, call, reply, now, extends=extends, origin=self._origin)
        self._intake.add(pack(attempt, self._ledger.rules))


def _goes_on(known: KnownFile, file: SourceFile) -> bool:
    with Lines(file) as lines:
        return lines.mark_before(known.offset) == known.mark
