"""Content hashes. Stored keys are made of them, so the encoding here can never change."""

import msgspec
import xxhash

_canonical = msgspec.json.Encoder(order="sorted")


def digest(*parts: object) -> str:
    """32 hex digits naming JSON-like values, whatever the order of their mappings' keys."""
    return digest_of(_canonical.encode(parts))


def canonical(*parts: object) -> bytes:
    """The text that `digest` hashes, for a caller that has another use for it too."""
    return _canonical.encode(parts)


def digest_of(canonical_text: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(canonical_text)


def opening_of(question: str) -> int:
    """It decides a conversation's side of the validation split."""
    return xxhash.xxh3_64_intdigest(question.strip().encode())
