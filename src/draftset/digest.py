"""Content hashes. Stored keys are made of them, so the encoding here can never change."""

import msgspec
import xxhash

_canonical = msgspec.json.Encoder(order="sorted")


def digest(*parts: object) -> str:
    """32 hex digits naming JSON-like values, whatever the order of their mappings' keys."""
    return xxhash.xxh3_128_hexdigest(_canonical.encode(parts))
