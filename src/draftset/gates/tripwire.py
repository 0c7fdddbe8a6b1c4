"""The tripwire: stopping a dataset as soon as it is all but certain to fail a gate."""

import math
from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import Set
from dataclasses import dataclass, field
from typing import NamedTuple

from draftset.gates.evidence import Stretch, stretches
from draftset.gates.limits import most_allowed, most_in_a_round
from draftset.wording import counted

_ALL_BUT_CERTAIN = 20  # evidence; it is weighed again at every reject of a run of millions
_RECENT = 64
_WORTH_SAVING = 32  # conversations
_FEWEST_REJECTS = 12


@dataclass
class Outlook:
    """What a dataset's gates will count, as far as its plan knows."""

    staying: Counter[str] = field(default_factory=Counter)  # replies by reason; "" is sound
    most_calls: int = 0  # that the run can make
    variants: dict[str, "Outlook"] = field(default_factory=dict)  # the same for each, by name


class _Reject(NamedTuple):
    reason: str
    place: int | None
    server: str


class Tripwire:
    def __init__(self, limits: dict[str, float], samples: int, outlook: Outlook) -> None:
        """The `samples` of one prompt can all fail together, so each is weaker evidence."""
        self._limits = {reason: limit for reason, limit in limits.items() if limit < 1}
        self._samples = samples
        self._outlook = outlook
        self._calls = 0
        self._round = 0  # places given out
        self._rejects: list[_Reject] = []
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[int]] = defaultdict(list)
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self._excused: Set[str] = frozenset()

    def send(self, *, is_retry: bool) -> int | None:
        """The call's place in the round. A retry has none: only hard prompts are retried."""
        self._calls += 1
        self._round += not is_retry
        return None if is_retry else self._round

    def expect_together(self, calls: int) -> None:
        """So can the recorded turns of one conversation."""
        self._samples = max(self._samples, calls)

    def pass_over(self, replies: int) -> None:
        """These were stored before the round was interrupted. Without them, the calls that were
        in flight then, long ones and loops, would pass for a sample."""
        self._round += replies

    def excuse(self, servers: Set[str]) -> None:
        """Their rejects will be made again elsewhere."""
        if servers != self._excused:
            self._excused, rejects = servers, self._rejects
            self._rejects, self._counts, self._places = [], Counter(), defaultdict(list)
            self._recent.clear()
            for reject in rejects:
                self._add(reject)

    def record(self, reason: str, place: int | None, server: str, unsent: int) -> str:
        """Why to stop, or "". `unsent` counts the conversations that have not begun."""
        is_counted = reason in self._limits and self._add(_Reject(reason, place, server))
        if place is None:
            return ""
        self._recent.append(is_counted)
        if not is_counted or (unsent < _WORTH_SAVING and not self._is_mostly_bad):
            return ""
        limit = f"the limit is {self._limits[reason] * 100:g}%"
        most_left = max(unsent, self._outlook.most_calls - self._calls)
        if self._room(reason, most_left) < 0:
            count = self._outlook.staying[reason] + self._counts[reason]
            return f"it has {counted(count, 'reject')} for {reason} already, and {limit}"
        if not unsent:
            return ""
        rate = max(self._room(reason, left) / left for left in (unsent, most_left))
        places = self._places[reason]
        for stretch in stretches(places, bisect_left(places, place)):
            is_sure = stretch.evidence(rate) >= _ALL_BUT_CERTAIN * self._samples
            if is_sure and (self._is_mostly_bad or self._has_lasted(stretch, places)):
                return (
                    f"of {stretch.calls:,} calls sent in a row, {stretch.rejects:,} were already "
                    f"rejected for {reason}, and {limit}"
                )
        return ""

    @property
    def _is_mostly_bad(self) -> bool:
        return sum(self._recent) >= _RECENT // 2

    def _add(self, reject: _Reject) -> bool:
        if reject.server in self._excused:
            return False
        self._rejects.append(reject)
        self._counts[reject.reason] += 1
        if reject.place is not None:
            insort(self._places[reject.reason], reject.place)
        return True

    def _room(self, reason: str, calls_left: int) -> float:
        """For further rejects, in the dataset or in the round, whichever has less."""
        limit, staying = self._limits[reason], self._outlook.staying
        in_all = most_allowed(staying.total() + self._calls + calls_left, limit)
        in_round = most_in_a_round(self._round + calls_left, limit, self._samples)
        return min(
            in_all - staying[reason] - self._counts[reason], in_round - len(self._places[reason])
        )

    def _has_lasted(self, stretch: Stretch, places: list[int]) -> bool:
        """A short burst of rejects may be over already."""
        middle = (stretch.first + stretch.last) / 2
        early = bisect_left(places, middle) - bisect_left(places, stretch.first)
        return (
            stretch.calls >= _RECENT
            and stretch.rejects >= _FEWEST_REJECTS
            and min(early, stretch.rejects - early) >= stretch.rejects / 4
        )


class Places(NamedTuple):
    """A call's, in the round of its dataset and in that of its variant."""

    variant: str
    in_dataset: int | None
    in_variant: int | None


class Tripwires:
    """A dataset's, and one for each of its variants, since the gates judge each by itself too."""

    def __init__(self, limits: dict[str, float], samples: int, outlook: Outlook) -> None:
        self._dataset = Tripwire(limits, samples, outlook)
        self._variants = {n: Tripwire(limits, samples, e) for n, e in outlook.variants.items()}
        self._all = [self._dataset, *self._variants.values()]
        self._sent: Counter[str] = Counter()

    def send(self, variant: str, *, is_retry: bool) -> Places:
        self._sent[variant] += 1
        own = self._variants.get(variant)
        in_variant = own.send(is_retry=is_retry) if own else None
        return Places(variant, self._dataset.send(is_retry=is_retry), in_variant)

    def expect_together(self, calls: int) -> None:
        for each in self._all:
            each.expect_together(calls)

    def pass_over(self, replies: Counter[str]) -> None:
        """By variant."""
        self._dataset.pass_over(replies.total())
        for name, each in self._variants.items():
            each.pass_over(replies[name])

    def excuse(self, servers: Set[str]) -> None:
        for each in self._all:
            each.excuse(servers)

    def record(self, reason: str, places: Places, server: str, unsent: int) -> str:
        name, symptom = places.variant, ""
        if own := self._variants.get(name):
            its_unsent = math.ceil(unsent * self._sent[name] / self._sent.total())
            symptom = own.record(reason, places.in_variant, server, its_unsent)
        overall = self._dataset.record(reason, places.in_dataset, server, unsent)
        return f"in its variant {name!r}, {symptom}" if symptom else overall
