"""One YAML file that says everything about a run."""
