"""Which stored calls a run makes again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from draftset.recipe.sampling import Sampling, has_penalty
from draftset.records import CONTEXT_MARGIN
from draftset.store.attempts import AttemptHead


def is_cut_by_the_server(attempt: AttemptHead) -> bool:
    """By its context or a limit of its own. A loop that we stopped is short too, and rejected."""
    is_short = attempt.finish_reason == "length" and attempt.output_tokens < attempt.max_tokens
    return is_short and not attempt.verdict


def _reached_its_limit(attempt: AttemptHead) -> bool:
    return attempt.finish_reason == "length" and attempt.output_tokens >= attempt.max_tokens


@dataclass(frozen=True)
class Redo:
    """Errors, and replies that a lower limit cut, are always made again."""

    max_tokens: int
    rejects: bool = False
    context: int = 0  # prompts and replies that ran into a smaller context than this
    can_go_on: bool = False  # whether a cut reply would be continued, and not sampled afresh
    refresh_until: float = 0  # whole conversations last made by this time
    refreshes: bool = True  # false while they wait for everything else
    settled_since: float = math.inf  # what was made since then is not tried again

    def under(self, sampling: Sampling) -> "Redo":
        """For the calls of one variant."""
        can_go_on = self.can_go_on and not has_penalty(sampling.values)
        return replace(self, max_tokens=sampling.max_tokens, can_go_on=can_go_on)

    def wants(self, current: AttemptHead, newest: AttemptHead, reason: str) -> bool:
        """`reason` is the newest attempt's."""
        if newest.created >= self.settled_since:
            return False
        if current.finish_reason == "too_long" and current.context_limit < self.context:
            return True
        # Not if a try with the higher limit was already rejected.
        was_cut = _reached_its_limit(current) or (_reached_its_limit(newest) and not newest.verdict)
        return (
            newest.finish_reason == "error"
            # Format 1 took a few dropped connections for crashes.
            or (newest.finish_reason == "crash" and not newest.server)
            or (was_cut and newest.max_tokens < self.max_tokens)
            or (self.rejects and bool(reason))
            or (is_cut_by_the_server(newest) and self._has_room_for(newest))
        )

    def cut_to_go_on_from(self, attempts: Sequence[AttemptHead]) -> AttemptHead | None:
        """Of a call that is wanted. An imported reply's ids are not the ones that were sampled."""
        cut = attempts[-1]
        if cut.verdict == "error":
            cut = next((each for each in reversed(attempts) if not each.verdict), cut)
        is_open = cut.finish_reason == "length" and cut.output_tokens < self.max_tokens
        return cut if is_open and cut.exact and not (self.rejects and cut.verdict) else None

    def _has_room_for(self, cut: AttemptHead) -> bool:
        taken = cut.prompt_tokens + cut.output_tokens + CONTEXT_MARGIN
        may_fit = self.rejects or max(taken, cut.context_limit) < self.context
        return may_fit and self.can_go_on and cut.exact and cut.output_tokens < self.max_tokens
