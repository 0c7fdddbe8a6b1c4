"""From the measured requests to figures, comparisons and the weakest slices."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from draftset.evaluation.passes import Measured
from draftset.evaluation.result import Difference, Figures, Verdict, Weakness
from draftset.evaluation.slices import Slice
from draftset.evaluation.statistics import Array, Interval, Ratio, interval, p_value, real_ones

# Places among the measured requests. Slices that hold the same ones are one finding.
_Group: TypeAlias = tuple[int, ...]

_WEAKEST = 5
_WEAK = 0.99  # of the whole
_FEWEST_TO_BE_WEAK = 5  # conversations
_FEWEST_TO_DIFFER = 6  # fewer can never stand out, and would only raise the bar for the others


class Analysis:
    def __init__(self, measured: list[Measured], seed: int) -> None:
        # Sorted, so that the order in which replies came changes no figure.
        measured = sorted(measured)
        self._seed = seed
        self._conversations = np.array([each.conversation for each in measured])
        self._tokens = np.array([each.tokens for each in measured], float).T
        self._steps = np.array([each.steps for each in measured], float).T
        places = defaultdict(list)
        for place, request in enumerate(measured):
            for each in request.slices:
                places[each].append(place)
        self._all = tuple(range(len(measured)))
        self._groups = {e: tuple(places[e]) for e in sorted(places, key=lambda each: each.order)}
        self._figures = [
            {
                group: self._figures_of(server, group)
                for group in {self._all, *self._groups.values()}
            }
            for server in range(len(self._tokens))
        ]

    def figures(self, server: int) -> dict[str, Any]:
        """The fields of `Figures` and `BySlice`."""
        return self._fields(self._figures[server])

    def comparisons(self) -> list[dict[str, Any]]:
        """The fields of `Difference` and `BySlice`, for each server but the first.

        The whole is the main question, so it is judged apart from the many slices."""
        later = range(1, len(self._tokens))
        p_values = {
            (server, group): p_value(
                self._pooled(0, group), self._pooled(server, group), self._seed
            )
            for server in later
            for group in self._figures[0]
        }
        real = real_ones({key: p for key, p in p_values.items() if key[1] == self._all})
        sizes = {group: each.conversations for group, each in self._figures[0].items()}
        slices = {g for g, size in sizes.items() if g != self._all and size >= _FEWEST_TO_DIFFER}
        real |= real_ones({key: p for key, p in p_values.items() if key[1] in slices})

        def difference(server: int, group: _Group) -> Difference:
            ours, first = self._pooled(server, group), self._pooled(0, group)
            verdict: Verdict = "better" if ours.value > first.value else "worse"
            return Difference(
                difference=ours.value - first.value,
                interval=interval(ours, self._seed, less=first),
                p_value=p_values[server, group],
                verdict=verdict if (server, group) in real else "unclear",
            )

        return [
            self._fields({g: difference(server, g) for g in self._figures[0]}) for server in later
        ]

    def weakest(self, server: int, shares: Mapping[Slice, float]) -> list[Weakness]:
        """The lowest of those below the whole. One that is too small may be low by chance."""
        figures = self._figures[server]
        whole = figures[self._all].acceptance_length
        # Of the names for one group of requests, the first whose share is known.
        names = sorted(self._groups, key=lambda each: _share(each, shares) is None)
        first_named = {self._groups[each]: each for each in reversed(names)}
        weak = [
            Weakness(
                dimension=each.dimension,
                name=each.name,
                acceptance_length=figures[group].acceptance_length,
                interval=figures[group].interval,
                share_of_release=_share(each, shares),
            )
            for group, each in first_named.items()
            if figures[group].conversations >= _FEWEST_TO_BE_WEAK
            and figures[group].acceptance_length < _WEAK * whole
        ]
        return sorted(weak, key=lambda each: each.acceptance_length)[:_WEAKEST]

    def _fields(self, by_group: Mapping[_Group, Figures | Difference]) -> dict[str, Any]:
        fields = dict(by_group[self._all])
        for each, group in self._groups.items():
            fields.setdefault(each.dimension, {})[each.name] = by_group[group]
        return fields

    def _figures_of(self, server: int, group: _Group) -> Figures:
        tokens, steps = self._tokens[server], self._steps[server]
        pooled = self._pooled(server, group)
        mean = self._ratio(tokens / steps, np.ones_like(steps), group)
        return Figures(
            acceptance_length=pooled.value,
            interval=_of_a_length(interval(pooled, self._seed)),
            mean_per_request=mean.value,
            mean_interval=_of_a_length(interval(mean, self._seed)),
            after_first_token=self._ratio(tokens - 1, steps, group).value,
            conversations=len(pooled.above),
            requests=len(group),
            tokens=int(pooled.above.sum()),
            steps=int(pooled.below.sum()),
        )

    def _pooled(self, server: int, group: _Group) -> Ratio:
        return self._ratio(self._tokens[server], self._steps[server], group)

    def _ratio(self, above: Array, below: Array, group: _Group) -> Ratio:
        places = list(group)
        owners = np.unique(self._conversations[places], return_inverse=True)[1]
        return Ratio(*(np.bincount(owners, each[places]).astype(float) for each in (above, below)))


def _of_a_length(bounds: Interval | None) -> Interval | None:
    """A step gives at least one token."""
    return bounds and (max(1, bounds[0]), bounds[1])


def _share(each: Slice, shares: Mapping[Slice, float]) -> float | None:
    """A release may hold a source's kind of prompt under any name, so a name that it lacks tells
    nothing. It has no categories, but a dataset may be called after one."""
    if each.dimension in ("datasets", "categories"):
        return shares.get(Slice("datasets", each.name))
    if each.dimension == "variants":
        return shares.get(each)
    is_told = any(other.dimension == each.dimension for other in shares)
    return shares.get(each, 0 if is_told else None)
