"""EAGLE-3 training data from a model's own replies.

The names in `__all__` are the whole Python API. Every module below this one is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from draftset.errors import DraftsetError, InputError, StoppedEarly

if TYPE_CHECKING:
    from draftset.api import Recipe, Release, load_recipe, open_release, run

__version__ = "0.1.0"
__all__ = [
    "DraftsetError",
    "InputError",
    "Recipe",
    "Release",
    "StoppedEarly",
    "__version__",
    "load_recipe",
    "open_release",
    "run",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that `draftset --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'draftset' has no attribute {name!r}")
    return getattr(import_module("draftset.api"), name)
