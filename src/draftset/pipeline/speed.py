"""How fast the servers make tokens, read from the newest stored replies."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from draftset.generation.capacity import FIRST_GUESS
from draftset.storage import read_ahead
from draftset.store.store import Store
from draftset.wording import counted, duration

_SEGMENTS = 16
_COLUMNS = ["created", "seconds", "output_tokens"]
_WORTH_SAYING = 0.15
_STALLED = 10  # a reply this many times slower than most has waited through an outage or a pause


class LastServers(BaseModel):
    """The servers of the last run that generated."""

    servers: list[dict[str, Any]] = []  # for the manifest
    since: float = 0  # replies from before this were made on others
    slots: list[int] = []  # what each was found to run at once; 0 if that is not known


@dataclass(frozen=True)
class Speed:
    seconds_per_token: float  # of one reply, while it runs
    slots: list[int]  # of each server; 0 if that is not known
    ceiling: int | None  # the recipe's, for each server
    most_at_once: int
    lengths: NDArray[Any]

    @property
    def typical_reply(self) -> float:
        return float(self.lengths.mean())

    def describe(self, tokens: float) -> list[str]:
        slots = sum(min(each or FIRST_GUESS, self.ceiling or np.inf) for each in self.slots)
        lines = [
            f"Still to generate: about {tokens:,.0f} tokens, in about "
            f"{duration(self._seconds(tokens, slots))} on {counted(int(slots), 'slot')}."
        ]
        if (margin := self._margin) > _WORTH_SAYING:
            lines.append(
                f"  That rests on the lengths of {counted(len(self.lengths), 'reply')}, so it may "
                f"be {1 + margin:.1f} times more, or less. Four times as many halve the margin."
            )
        if not all(self.slots):
            lines.append(f"  A server that does not tell its slots is taken to have {FIRST_GUESS}.")
        if self.most_at_once < min(slots, tokens / self.typical_reply) / 2:
            lines.append(
                f"  That speed was measured with {self.most_at_once:,} in use. A GPU slows as it "
                "fills, so expect longer; a pilot that fills the slots measures it."
            )
        return lines

    @property
    def _margin(self) -> float:
        """About 19 times in 20, the true mean is within this factor, less one."""
        count = len(self.lengths)
        error = self.lengths.std() / self.typical_reply / np.sqrt(max(1, count - 1))
        return float(np.expm1((2 + 2.5 / count) * error))

    def _seconds(self, tokens: float, slots: float) -> float:
        """Full slots, then a tail that lasts as long as the longest of the last replies."""
        last = max(1, min(slots, tokens / self.typical_reply))
        longest = float(np.quantile(self.lengths, last / (last + 1)))
        steps = max(longest, tokens / slots + longest - self.typical_reply / 2)
        return steps * self.seconds_per_token


def measure_speed(store: Store, ceiling: int | None) -> Speed | None:
    """None while no generated reply is stored."""
    segments, last = store.segments, store.read_note("servers", LastServers)

    def newest(names: list[str]) -> list[pa.Table]:
        read = partial(segments.read_whole, columns=_COLUMNS)
        return [table for table, _ in read_ahead(segments.folder, read, names[-_SEGMENTS:])]

    if not (last and (tables := store.steadily(newest))):
        return None
    table = pa.concat_tables(tables)
    ended, seconds, tokens = (table[name].to_numpy() for name in _COLUMNS)
    is_used = (seconds > 0) & (tokens > 0)  # an import took no time
    if (is_used & (ended >= last.since)).any():
        is_used &= ended >= last.since
    if not is_used.any():
        return None
    pace = seconds / np.maximum(tokens, 1)
    is_used &= pace <= _STALLED * np.median(pace[is_used])
    ended, seconds, tokens = ended[is_used], seconds[is_used], tokens[is_used]

    slots = last.slots or [facts.get("slots", 0) for facts in last.servers]
    moments = np.concatenate([ended - seconds, ended])
    order = np.argsort(moments)
    in_flight = np.cumsum(np.where(order < len(ended), 1, -1))
    # Requests beyond the slots were only waiting.
    running = np.minimum(in_flight, sum(slots)) if all(slots) else in_flight
    busy_seconds = float((running[:-1] * np.diff(moments[order])).sum())
    return Speed(busy_seconds / int(tokens.sum()), slots, ceiling, int(running.max()), tokens)
