"""Talking to a running server: what it says of itself, and what it really does."""
