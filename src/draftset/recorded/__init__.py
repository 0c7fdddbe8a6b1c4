"""Replies that a source already holds: finding them, folding them, and storing them."""
