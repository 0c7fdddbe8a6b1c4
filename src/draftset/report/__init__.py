"""A release or a failed run, drawn for people."""
