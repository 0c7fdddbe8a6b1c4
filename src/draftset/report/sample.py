"""A training row as people read it: each token's text, and whether it is supervised."""

from itertools import groupby

from msgspec import Struct


class Span(Struct, frozen=True):
    """Neighbouring tokens under one mask value. A long span shows only its two ends."""

    supervised: bool
    head: list[str]
    hidden: int
    tail: list[str]


class SampleRow(Struct, frozen=True):
    dataset: str
    sample_id: str
    turn: int
    pieces: list[tuple[str, bool]]  # (token text, supervised)

    @property
    def supervised_tokens(self) -> int:
        return sum(supervised for _, supervised in self.pieces)

    def spans(self, ends: int) -> list[Span]:
        """The row with `ends` tokens kept on each side of every change in the mask."""
        spans = []
        for supervised, pieces in groupby(self.pieces, key=lambda piece: bool(piece[1])):
            texts = [text for text, _ in pieces]
            hidden = len(texts) - 2 * ends
            if hidden > ends:
                spans.append(Span(supervised, texts[:ends], hidden, texts[-ends:]))
            else:
                spans.append(Span(supervised, texts, 0, []))
        return spans
