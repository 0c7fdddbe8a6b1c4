"""Replicas that came to nothing: when to ask for another, and when to give up."""

import math
import re
from dataclasses import dataclass, field

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.generation.fleet import CRASHES_TO_BLAME

_ALIKE = 3
_OF_ANY_KIND = 2 * CRASHES_TO_BLAME  # a prompt that kills its server has been found out by then
_LONGEST_PAUSE_SECONDS = 60
_REFUSALS_TO_TELL = 15  # some ten minutes
_PARTICULAR = re.compile(r"\S*\d\S*")  # times, pids, nodes, ports and sizes


def kind_of(cause: str) -> str:
    return _PARTICULAR.sub("", cause)


@dataclass
class Setbacks:
    """In one fixed place, or anywhere under a scheduler, since a replica last gave a reply."""

    clock: Clock
    error: DraftsetError | None = None  # the latest
    was_told: bool = False
    _kinds: list[str] = field(default_factory=list)
    _refusals: int = 0
    _losses: int = 0
    _probations: int = 0
    _until: float = -math.inf  # when another may be asked for
    _probation_ends: float = -math.inf

    @property
    def allows_another(self) -> bool:
        return self.clock.monotonic() >= self._until and not self.is_given_up

    @property
    def is_given_up(self) -> bool:
        """Until its probation is over, if the run lasts so long."""
        return self.clock.monotonic() < self._probation_ends

    @property
    def is_news(self) -> bool:
        return (self.is_given_up or self._refusals >= _REFUSALS_TO_TELL) and not self.was_told

    def saw_start(self) -> None:
        self._refusals = 0
        if self.allows_another:  # others may have failed while this one was being asked for
            self.error = None

    def saw_refusal(self, error: DraftsetError, *, is_final: bool) -> None:
        """None could be started, which cost no GPU time."""
        self._refusals += 1
        self.error = error
        self._pause(self._refusals)
        if is_final:
            self._give_up()

    def saw_loss(self) -> None:
        """One was taken away before it served. That may happen to each at once."""
        self._losses += 1
        self._pause(self._losses)

    def saw_that_another_works(self) -> None:
        """So a death here was not the recipe's doing, and may have been chance."""
        if self._kinds:
            self.error, self._probation_ends, self._probations = None, -math.inf, 0

    def saw_failure(self, what: str, cause: str, *, was_in_use: bool, is_final: bool) -> None:
        self._kinds.append("" if was_in_use else kind_of(cause))
        last = self._kinds[-_ALIKE:]
        is_alike = not was_in_use and last == [last[-1]] * _ALIKE
        if not (is_final or is_alike or len(self._kinds) >= _OF_ANY_KIND):
            return
        told = [what, *(f"  {line}" if what else line for line in cause.strip().splitlines())]
        if is_alike:
            told.append(f"  {_ALIKE} in a row have ended this way.")
        elif not is_final:
            told.append(f"  {len(self._kinds)} in a row have ended without a sound reply.")
        self.error = DraftsetError("\n".join(told).strip())
        self._give_up()

    def _pause(self, times: int) -> None:
        seconds = min(_LONGEST_PAUSE_SECONDS, self.clock.tick * 2 ** min(times, 16))
        self._until = self.clock.monotonic() + seconds

    def _give_up(self) -> None:
        if not self.is_given_up:
            probation = self.clock.probation * 2**self._probations
            self._probation_ends = self.clock.monotonic() + probation
            self._probations += 1
