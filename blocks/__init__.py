"""Prefect blocks: settings and secrets that are edited in the UI."""

from draftset.blocks.server import DraftsetServer
from draftset.blocks.storage import DraftsetStorage

__all__ = ["DraftsetServer", "DraftsetStorage"]
