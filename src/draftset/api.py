"""The Python API: load a recipe, run it, open a release."""

import asyncio
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from draftset.access import output_of
from draftset.errors import InputError
from draftset.flows.block_settings import with_blocks
from draftset.flows.prefect_server import prefect_api
from draftset.pipeline.order import Order, share_given_as
from draftset.recipe import loading
from draftset.recipe.recipe import Recipe
from draftset.release import reader
from draftset.settings import as_list
from draftset.storage import Folder

__all__ = ["Recipe", "Release", "load_recipe", "open_release", "run"]


class Release:
    """One published release. `open_release` and `run` give one."""

    def __init__(self, release: reader.Release) -> None:
        self._release = release

    def __repr__(self) -> str:
        return f"<Release {self.path}>"

    @property
    def id(self) -> str:
        return self._release.manifest.release

    @property
    def path(self) -> str:
        """Its folder or s3:// URL."""
        return self._release.folder.url

    @property
    def manifest(self) -> dict[str, Any]:
        """manifest.json. In its own output, it also has the paths and rejects that stay there."""
        return dict(json.loads(self._release.manifest.model_dump_json()))

    def batches(
        self, split: Literal["train", "validation"] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows in their published order, about a million tokens at a time."""
        if split not in (None, *reader.SPLITS):
            raise InputError(f"There is no split {split!r}. The splits are train and validation.")
        return self._release.batches(split)


def load_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Raises InputError, naming the line to mend."""
    return loading.load_recipe(Path(path))


def open_release(
    output: str | os.PathLike[str], *, storage_options: Mapping[str, Any] | None = None
) -> Release:
    """An output's latest release, or the one in this folder. `storage_options` are s3fs's."""
    return Release(reader.Release.open(Folder(os.fspath(output), storage_options)))


def run(recipe: Recipe, *, only: Sequence[str] = (), refresh: float | str | None = None) -> Release:
    """What `draftset run` does. It blocks, so call it in a thread from async code.

    Raises InputError, StoppedEarly or DraftsetError where the command exits 2, 3 or 1.
    """
    share = None if refresh is None else share_given_as("refresh", refresh)
    order = Order(loaded=recipe, only=list(as_list(only)), refresh=share)
    with prefect_api() as wait_until_ready:
        from draftset.flows.flow_run import outcome_of
        from draftset.flows.regenerate import run_flow

        wait_until_ready()
        flow_run: Any = run_flow(order, return_state=True)
        outcome = asyncio.run(outcome_of(asyncio.run(flow_run)))
        if isinstance(outcome, Exception):
            raise outcome
        return Release(reader.Release.open(output_of(*with_blocks(recipe))))
