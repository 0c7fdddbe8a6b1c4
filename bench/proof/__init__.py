"""Does draftset's data make a better draft? See docs/proof.md."""
