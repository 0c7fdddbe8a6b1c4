"""Telling a bad server from a bad model: its rejects stand out, and the others' do not."""

import math
from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from draftset.gates.evidence import Stretch, contrast, stretches

_TO_SUSPECT = 3, 4  # rejects, and evidence that they are above the gate's limit
_TO_HOLD = 8, 14
_TO_BLAME = 8  # evidence that they are above the other servers'
_ALIKE = 3  # a server that is no more than this many times worse does not stand out
_FEWEST_CALLS = 32  # of each other server, to compare with
_LOOK_AHEAD = 512
_IN_FLIGHT = -1
NO_REPLY = -2  # in place of a number of tokens


class _Record:
    """One server's calls, in sending order."""

    def __init__(self) -> None:
        self.numbers = array("q")  # among all servers' calls
        self.tokens = array("i")
        self.in_flight = 0
        self.has_left = False
        self.rejects: dict[str, list[int]] = defaultdict(list)  # places, by reason

    def rejects_between(self, reason: str, start: int, end: int) -> int:
        return bisect_left(self.rejects[reason], end) - bisect_left(self.rejects[reason], start)

    def ripe_until(self, start: int, end: int, tokens: int) -> int:
        """Calls before this place would have shown a reject of so many tokens by now: they have
        ended, or a later one has run that far. A slower server is not taken for a sounder one."""
        later = self.tokens[start : end + _LOOK_AHEAD]
        ripe = next((n + 1 for n in reversed(range(len(later))) if later[n] >= tokens), 0)
        while ripe < len(later) and later[ripe] != _IN_FLIGHT:
            ripe += 1
        return min(end, start + ripe)


class _Case(NamedTuple):
    stretch: Stretch
    evidence: float
    longest: int  # of its rejects, in tokens

    def reaches(self, bar: tuple[int, int]) -> bool:
        return self.stretch.rejects >= bar[0] and self.evidence >= bar[1]


class Standouts:
    """It sees the calls of all datasets."""

    def __init__(self) -> None:
        self._calls = 0
        self._records: dict[str, _Record] = defaultdict(_Record)
        self._limits: dict[str, float] = defaultdict(float)
        self._cases: dict[tuple[str, str], _Case] = {}  # by server and reason

    @property
    def held(self) -> set[str]:
        """Servers to send nothing new to, until the others have shown whose fault it is."""
        return {server for (server, _), case in self._cases.items() if case.reaches(_TO_HOLD)}

    @property
    def suspected(self) -> set[str]:
        return {server for server, _ in self._cases}

    def suspects(self, reason: str) -> bool:
        """Whether a few servers may yet turn out to be the cause, so the tripwire should wait."""
        if not (cases := sum(reason == each for _, each in self._cases)):
            return False
        answering = sum(len(each.numbers) > each.in_flight for each in self._records.values())
        return cases <= max(1, answering // 4)

    def send(self, server: str) -> int:
        """The call's place among that server's."""
        record = self._records[server]
        self._calls += 1
        record.numbers.append(self._calls)
        record.tokens.append(_IN_FLIGHT)
        record.in_flight += 1
        record.has_left = False  # another may come under the same name
        return len(record.numbers) - 1

    def end(self, server: str, place: int, tokens: int) -> None:
        record = self._records[server]
        record.tokens[place] = tokens
        record.in_flight -= 1
        if record.has_left:
            self.drop(server)

    def reject(self, server: str, place: int, reason: str, limit: float) -> None:
        if (record := self._records.get(server)) is None or record.has_left:
            return
        insort(places := record.rejects[reason], place)
        self._limits[reason] = limit = max(limit, self._limits[reason])
        worst = max(stretches(places, bisect_left(places, place)), key=lambda e: e.evidence(limit))
        case, open_case = _Case(worst, worst.evidence(limit), 0), self._cases.get((server, reason))
        if case.reaches(_TO_SUSPECT) and not (open_case and open_case.evidence > case.evidence):
            own = places[bisect_left(places, worst.first) : bisect_right(places, worst.last)]
            longest = max(record.tokens[each] for each in own)
            self._cases[server, reason] = case._replace(longest=longest)

    def review(self, server: str, others: Iterable[str]) -> str:
        """Why to set the server aside, or "". It closes the cases that will come to nothing."""
        reasons = [reason for name, reason in self._cases if name == server]
        records = [self._records[name] for name in others] if reasons else []
        return next(filter(None, (self._try(server, each, records) for each in reasons)), "")

    def forget(self, server: str) -> None:
        """For when it gets another chance."""
        self._records[server].rejects.clear()
        self._cases = {key: case for key, case in self._cases.items() if key[0] != server}

    def drop(self, server: str) -> None:
        """For when it has left the run. Its record goes with the last of its calls."""
        self.forget(server)
        self._records[server].has_left = True
        if not self._records[server].in_flight:
            del self._records[server]

    def _try(self, server: str, reason: str, others: list[_Record]) -> str:
        case, own = self._cases[server, reason], self._records[server]
        stretch, wanted = case.stretch, max(case.stretch.calls, _FEWEST_CALLS)
        sent = seen = ripe_calls = ripe_rejects = waiting = 0
        for other in others:
            start = bisect_left(other.numbers, own.numbers[stretch.first])
            end = min(start + wanted, len(other.numbers))
            ripe = other.ripe_until(start, end, case.longest)
            sent += end - start
            seen += other.rejects_between(reason, start, end)
            ripe_calls += ripe - start - other.tokens[start:ripe].count(NO_REPLY)
            ripe_rejects += other.rejects_between(reason, start, ripe)
            waiting += ripe < end
        # The call that each is still busy with may be a loop.
        apart = contrast(
            stretch.rejects, stretch.calls, ripe_rejects + waiting, ripe_calls + waiting
        )
        is_alike = seen * _ALIKE * stretch.calls > stretch.rejects * sent
        # The more servers there are, the likelier it is that one has a run of bad luck.
        to_blame = _TO_BLAME + math.log(max(1, len(others) / 3))
        if case.reaches(_TO_HOLD) and apart >= to_blame and not is_alike:
            return (
                f"Of {stretch.calls:,} calls that it got in a row, {stretch.rejects:,} were "
                f"rejected for {reason}, against {ripe_rejects:,} of {ripe_calls:,} elsewhere."
            )
        if case.reaches(_TO_HOLD):
            is_idle = not any(other.in_flight for other in others)
            has_lapsed = is_idle or (not waiting and sent == wanted * len(others))
        else:
            has_lapsed = len(own.numbers) - stretch.last > 4 * wanted + own.in_flight
        if is_alike or has_lapsed or not others:
            del self._cases[server, reason]
        return ""
