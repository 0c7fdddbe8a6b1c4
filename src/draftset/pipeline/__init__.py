"""The stages of a run, as plain functions, and what they share."""
