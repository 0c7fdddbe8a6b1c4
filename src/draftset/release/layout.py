"""Where a row goes: its split, its shard, and its place in the shard."""

import math
from typing import NamedTuple

import xxhash
from pydantic import BaseModel

from draftset.digest import opening_of
from draftset.records import Conversation
from draftset.release.reader import Split

_SHARD_TOKENS = 16_000_000  # one shard is sorted in memory


class Place(NamedTuple):
    shard: int  # training shards first
    order: int


class Layout(BaseModel, frozen=True):
    """A shard is a range of one hash order, so the order is the same for any number of shards."""

    validation: float
    train_shards: int
    validation_shards: int

    @classmethod
    def of(cls, tokens: int, validation: float) -> "Layout":
        train, held_out = (
            max(1, math.ceil(tokens * share / _SHARD_TOKENS))
            for share in (1 - validation, validation)
        )
        return cls(validation=validation, train_shards=train, validation_shards=held_out)

    @property
    def shards(self) -> int:
        return self.train_shards + self.validation_shards

    def split_of(self, shard: int) -> Split:
        return "train" if shard < self.train_shards else "validation"

    def place(self, conversation: Conversation, row_id: str) -> Place:
        """All that begins with one question falls on one side, whatever its dataset or night."""
        questions = (m["content"] for m in conversation.messages if m["role"] == "user")
        opening = conversation.opening if conversation.recorded else opening_of(next(questions))
        order = xxhash.xxh3_64_intdigest(row_id.encode())
        if opening < self.validation * 2**64:
            return Place(self.train_shards + (order * self.validation_shards >> 64), order)
        return Place(order * self.train_shards >> 64, order)
