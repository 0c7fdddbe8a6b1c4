"""The replicas that a run launches, as they come and go."""
