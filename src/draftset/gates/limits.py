"""How many rejected replies are too many: over a whole dataset, and in a live run."""

from collections import Counter, deque

from draftset.recipe.gates import GateSettings

_NOISE = 5
_WINDOW = 64
_TRIPS_AT = 32


def limits_of(gates: GateSettings) -> dict[str, float]:
    return gates.model_dump(exclude_none=True)


def passes(count: int, total: int, limit: float) -> bool:
    """A few bad replies cannot fail a small dataset, unless the limit is 0."""
    is_noise = limit > 0 and count < _NOISE and count < total / 2
    return count == 0 or count / total <= limit or is_noise


class Tripwire:
    """Trips when 32 of the last 64 replies were rejected by gates that are on."""

    def __init__(self, gates: GateSettings) -> None:
        self._on = {reason for reason, limit in limits_of(gates).items() if limit < 1}
        self._recent: deque[str] = deque(maxlen=_WINDOW)

    def record(self, reason: str) -> str:
        """What tripped it, or "" while it holds."""
        self._recent.append(reason if reason in self._on else "")
        rejected = len(self._recent) - self._recent.count("")
        if rejected < _TRIPS_AT:
            return ""
        counts = Counter(filter(None, self._recent)).most_common()
        reasons = ", ".join(f"{reason} {count}" for reason, count in counts)
        return f"{rejected} of its last {len(self._recent)} replies were rejected ({reasons})"
