"""What an evaluation found. This is its JSON."""

from collections.abc import Iterator
from datetime import datetime
from typing import Generic, Literal, TypeAlias, TypeVar

from pydantic import BaseModel

from draftset.evaluation.slices import TITLES, Dimension, Slice
from draftset.evaluation.statistics import Interval

T = TypeVar("T")
Verdict: TypeAlias = Literal["better", "worse", "unclear"]


class Figures(BaseModel):
    """Intervals are 95%, and None for a single conversation."""

    acceptance_length: float  # all tokens over all steps
    interval: Interval | None
    mean_per_request: float
    mean_interval: Interval | None
    after_first_token: float  # pooled, less each reply's first token, which no step made
    conversations: int
    requests: int
    tokens: int
    steps: int


class Difference(BaseModel):
    """In pooled acceptance length, from the first server's."""

    difference: float
    interval: Interval | None
    p_value: float
    verdict: Verdict


class BySlice(BaseModel, Generic[T]):
    datasets: dict[str, T] = {}
    variants: dict[str, T] = {}
    categories: dict[str, T] = {}
    thinking: dict[str, T] = {}
    context: dict[str, T] = {}
    languages: dict[str, T] = {}

    def slices(self) -> Iterator[tuple[Slice, T]]:
        for dimension in TITLES:
            for name, value in getattr(self, dimension).items():
                yield Slice(dimension, name), value

    def of(self, each: Slice) -> T:
        value: T = getattr(self, each.dimension)[each.name]
        return value


class Weakness(BaseModel):
    dimension: Dimension
    name: str
    acceptance_length: float
    interval: Interval | None
    share_of_release: float | None  # of its supervised tokens; None where that cannot be told


class ServerResult(BySlice[Figures], Figures):
    url: str
    draft: str  # where the server says
    tokens_per_second: float | None  # for one request at a time
    cut: int  # replies that count, and that ended at `max_tokens`
    left_out: dict[str, int]  # its own replies that do not count, by the reason
    errors: dict[str, int]  # the commonest, of those that failed
    went_away: bool  # and ended the evaluation
    weakest: list[Weakness]


class Comparison(BySlice[Difference], Difference):
    url: str
    baseline: str


class Source(BaseModel):
    conversations: int
    available: int  # before the limit
    skipped: dict[str, int]  # rows, by the reason
    temperatures: list[float]


class Result(BaseModel):
    servers: list[ServerResult]
    comparisons: list[Comparison]  # of each server but the first
    model: str
    release: str | None
    prompts: Literal["validation", "sources"]
    sources: dict[str, Source]
    requests_sent: int  # to each server
    prompts_unsent: int  # because a server went away, or the evaluation was stopped
    seed: int
    created: datetime
    page: str | None = None  # None if it could not be saved
