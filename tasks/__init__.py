"""Prefect's side of a run: its stages as tasks, their states, and its artifacts."""
