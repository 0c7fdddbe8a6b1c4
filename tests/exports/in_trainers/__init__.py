"""Scripts that run in the trainers' environment, where draftset is not installed."""
