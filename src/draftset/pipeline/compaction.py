"""Keeping the store small: merging its segments, and removing the replies that nothing uses."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from draftset.ledger.ledger import Ledger
from draftset.ledger.uses import used_by
from draftset.release.calls import forget_other_calls, read_calls, save_older_calls
from draftset.release.releases import Releases
from draftset.storage import read_ahead
from draftset.store.attempts import Judge, Marks
from draftset.store.merging import Merge
from draftset.store.store import Store
from draftset.wording import counted

_COLUMNS = ["key", "created", "dataset", "output_tokens"]


@dataclass
class Unused:
    """What neither a recipe nor a kept release uses. Counts are by the dataset's name when each
    reply was made."""

    used: Marks
    open_keys: set[str]
    replies: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)
    thinned: dict[str, float] = field(default_factory=dict)  # segments, with the share that stays
    beginnings: int = 0
    for_releases: int = 0  # replies that stay only because a release has them
    releases: list[str] = field(default_factory=list)  # those that have any

    @classmethod
    def find(cls, store: Store, ledgers: Iterable[Ledger]) -> "Unused":
        unused = cls(*used_by(ledgers))
        by_recipe = len(unused.used)
        of_releases = Marks()
        for name, folder in Releases(store.output).folders().items():
            calls = read_calls(folder, store)
            if marks := Marks.of(calls) - unused.used:
                of_releases |= marks
                unused.releases.append(name)
        unused.used |= of_releases
        unused.for_releases = len(unused.used) - by_recipe
        unused.beginnings = len(store.beginnings.by_key.keys() - unused.open_keys)
        unused._count(store)
        return unused

    def describe(self, verb: str) -> list[str]:
        lines = [f"{verb} {self._amount(self.replies.total(), self.tokens.total())}."]
        if not self.replies:
            lines = ["Every stored reply is used by the recipe or by a release."]
        lines += [
            f"  {name}: {self._amount(count, self.tokens[name])}"
            for name, count in sorted(self.replies.items())
        ]
        if self.beginnings:
            lines.append(f"{verb} {counted(self.beginnings, 'unfinished reply')}.")
        if self.releases:
            which = ", ".join(self.releases[:3]) + ", ..." * (len(self.releases) > 3)
            lines.append(
                f"Kept only for {counted(len(self.releases), 'release')} ({which}): "
                f"{counted(self.for_releases, 'reply')}. `output.keep_releases` prunes releases."
            )
        return lines

    def _amount(self, replies: int, tokens: int) -> str:
        return f"{counted(replies, 'unused reply')} of {counted(tokens, 'token')}"

    def _count(self, store: Store) -> None:
        segments, names = store.segments, list(store.snapshot())
        tables = read_ahead(segments.folder, lambda n: segments.read_whole(n, _COLUMNS)[0], names)
        for name, table in zip(names, tables, strict=True):
            going = table.filter(~self.used.in_rows(table))
            for row in going.select(["dataset", "output_tokens"]).to_pylist():
                self.replies[row["dataset"]] += 1
                self.tokens[row["dataset"]] += row["output_tokens"]
            if len(going):
                self.thinned[name] = 1 - len(going) / len(table)


def rewrite(
    store: Store,
    merge: Merge,
    check: Callable[[], None],
    rules: Judge | None = None,
    unused: Unused | None = None,
) -> None:
    """Only while holding both leases: a run and a publisher rely on every attempt's place."""
    releases = list(Releases(store.output).folders().values()) if merge.batches or unused else []
    if merge.batches:
        save_older_calls(releases, store)
    if unused is None:
        merge.carry_out(store.segments, check, rules)
        return
    merge.carry_out(store.segments, check, rules, unused.used.has)
    store.beginnings.keep_only(lambda key, _: key in unused.open_keys)
    store.beginnings.save(whole=True)
    if store.beginnings.not_removed:
        raise store.beginnings.not_removed
    forget_other_calls(releases, store)
