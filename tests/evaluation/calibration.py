"""How often the intervals hold the truth, and how often a comparison cries wolf.

    python -m tests.evaluation.calibration      # the figures in docs/evaluate.md

Conversations have one to three replies of log-normal length. Each has its own acceptance length,
and longer replies are accepted more, so the pooled figure and the mean differ.
"""

import numpy as np

from draftset.evaluation.analysis import Analysis
from draftset.evaluation.passes import Measured
from draftset.evaluation.slices import Slice
from draftset.evaluation.statistics import Ratio, interval


def requests(random, conversations, gains=(0,)):
    """Each request's conversation, and its tokens and steps on each server."""
    owners = np.repeat(np.arange(conversations), random.integers(1, 4, conversations))
    size, ease = random.normal(size=(2, conversations))[:, owners]
    shape = len(gains), len(owners)
    tokens = np.ceil(300 * np.exp(0.9 * size + random.normal(0, 0.5, shape))) + 1
    length = 1 + np.exp(0.5 + 0.3 * ease + 0.1 * size + random.normal(0, 0.1, shape))
    gain = np.array([each(owners) if callable(each) else each + 0 * owners for each in gains])
    return owners, tokens, np.ceil(tokens / (length * (1 + gain)))


def _ratios(random, conversations):
    owners, tokens, steps = requests(random, conversations, (0, 0.1))

    def ratio(above, below):
        return Ratio(np.bincount(owners, above), np.bincount(owners, below))

    mean = ratio(tokens[0] / steps[0], np.ones(len(owners)))
    return ratio(tokens[0], steps[0]), mean, ratio(tokens[1], steps[1])


def coverage(conversations, trials):
    """Of the pooled length, the mean per request, and a difference."""
    random = np.random.default_rng(conversations)
    first, mean, second = (each.value for each in _ratios(random, 400_000))
    truths, held = (first, mean, second - first), []
    for seed in range(trials):
        first, mean, second = _ratios(random, conversations)
        found = interval(first, seed), interval(mean, seed), interval(second, seed, less=first)
        held.append([low <= t <= high for (low, high), t in zip(found, truths, strict=True)])
    return np.mean(held, axis=0)


def verdicts(seed, categories, each, gain=0):
    """On the whole, and by category. Category c is the conversations whose number leaves c."""
    owners, tokens, steps = requests(np.random.default_rng(seed), categories * each, (0, gain))
    measured = [
        Measured(str(owner), [Slice("categories", str(owner % categories))], list(t), list(s))
        for owner, t, s in zip(owners, tokens.T, steps.T, strict=True)
    ]
    (found,) = Analysis(measured, seed).comparisons()
    return found["verdict"], {int(name): e.verdict for name, e in found["categories"].items()}


if __name__ == "__main__":
    for conversations in (5, 10, 30, 200):
        print(f"{conversations} conversations: coverage", coverage(conversations, 1000))
    alike = [verdicts(seed, 20, 15) for seed in range(200)]
    print("False alarms on the whole:", np.mean([whole != "unclear" for whole, _ in alike]))
    print("On any of 20 slices:", np.mean([set(by.values()) != {"unclear"} for _, by in alike]))
    lost = [verdicts(seed, 20, 15, lambda n: -0.15 * (n % 20 == 0))[1][0] for seed in range(100)]
    print("A loss of 15% in one slice is found:", np.mean([each == "worse" for each in lost]))
