"""Replicas that are Slurm jobs."""
