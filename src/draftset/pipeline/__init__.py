"""The steps of a run, as plain functions that the Prefect tasks call."""
