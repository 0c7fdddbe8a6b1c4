"""Is a release better training data than the recorded answers? See docs/training.md."""
