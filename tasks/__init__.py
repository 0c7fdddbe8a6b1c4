"""Thin Prefect tasks over the pipeline's steps."""
