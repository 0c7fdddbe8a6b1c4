"""Immutable, shuffled training rows with their manifest and card."""
