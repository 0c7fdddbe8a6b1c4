"""Prefect blocks: settings and secrets that are edited in the UI."""
