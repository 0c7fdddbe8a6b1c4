"""EAGLE-3 training data from a model's own replies."""

__version__ = "0.1.0"
