"""Rewriting segments: small neighbours as one, and any without the attempts that are to go.

A new segment is whole before the old ones are removed, and an attempt that is stored twice counts
once. So a kill at any point loses nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from draftset.store.attempts import AttemptHead, Judge, PackedAttempt, judged_again
from draftset.store.segments import Segments, new_name

SMALL_BYTES = 8 << 20  # less than a full journal shrinks to, so a busy run is not rewritten
_FULL_BYTES = 64 << 20


class Merge(NamedTuple):
    """Each list of neighbours becomes one segment. So the store stays in the order of time, and a
    refresh, which replaces the oldest replies, spoils few segments."""

    batches: list[list[str]]

    @property
    def segments(self) -> int:
        return sum(map(len, self.batches))

    @classmethod
    def of(cls, sizes: dict[str, int], thinned: Mapping[str, float] = {}) -> "Merge":
        """`thinned` has the segments that lose attempts, each with the share that it keeps."""
        batches: list[list[str]] = [[]]
        filled = 0.0
        for name, size in sizes.items():
            if is_due := size < SMALL_BYTES or name in thinned:
                batches[-1].append(name)
                filled += size * thinned.get(name, 1)
            if not is_due or filled >= _FULL_BYTES:
                batches.append([])
                filled = 0
        return cls([each for each in batches if len(each) > 1 or thinned.keys() & each])

    def carry_out(
        self,
        segments: Segments,
        check: Callable[[], None],
        rules: Judge | None = None,
        keeps: Callable[[AttemptHead], bool] = lambda attempt: True,
    ) -> None:
        """`check` raises if we may no longer change the store."""
        if self.batches:
            segments.folder.check_removing()
        for names in self.batches:
            check()
            kept = filter(keeps, _once_each(segments.all_of(names)))
            judged = (judged_again(each, rules) if rules else each for each in kept)
            segments.write(f"{new_name(beside=names[-1])}.parquet", judged)
            check()
            segments.folder.remove_files(names)


def _once_each(attempts: Iterator[PackedAttempt]) -> Iterator[PackedAttempt]:
    seen = set()
    for each in attempts:
        if (name := (each.created, each.digest)) not in seen:
            seen.add(name)
            yield each
