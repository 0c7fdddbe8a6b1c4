"""How many rejected replies are too many: in a whole dataset, and in one run's round of it."""

from bisect import bisect_left

from draftset.gates.evidence import evidence
from draftset.recipe.gates import GateSettings

NOISE = 5  # fewer bad replies than this say nothing
_BEYOND_CHANCE = 9  # about one round in 100,000, of a model that is right at the limit


def limits_of(gates: GateSettings) -> dict[str, float]:
    return gates.model_dump(exclude_none=True, exclude={"shrink"})  # no reply's fault


def passes(count: int, total: int, limit: float) -> bool:
    """A few bad replies cannot fail a small dataset, unless the limit is 0."""
    is_noise = limit > 0 and count < NOISE and count < total / 2
    return count == 0 or count / total <= limit or is_noise


def most_allowed(total: int, limit: float) -> float:
    """The rejects that a dataset of so many replies may have."""
    return max(limit * total, NOISE - 1 if limit else 0)


def most_in_a_round(total: int, limit: float, samples: int) -> int:
    """A night's replies are only a sample of the dataset, so they fail only when they are further
    above the limit than chance would put them."""

    def fails(count: int) -> bool:
        is_sure = evidence(count, total, limit) >= _BEYOND_CHANCE * samples
        return is_sure and not passes(count, total, limit)

    return bisect_left(range(total + 1), True, key=fails) - 1
