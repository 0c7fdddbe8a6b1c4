"""Conversations matched against the store: what is kept, rejected and still missing."""
