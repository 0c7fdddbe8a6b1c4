"""An order: a recipe, and what one run is asked to do with it. It holds no secret, because Prefect
stores and shows a flow's parameters."""

import shlex
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from draftset.commands import Commands
from draftset.errors import InputError
from draftset.prompts.prepare import fingerprint
from draftset.recipe.loading import load_recipe
from draftset.recipe.recipe import Recipe
from draftset.settings import parse_share
from draftset.storage import Folder


class Order(BaseModel, frozen=True):
    action: Literal["generate", "publish", "import", "check", "compact"] = "generate"
    recipe: str = ""
    overrides: dict[str, Any] = {}  # by dotted key
    loaded: Recipe | None = Field(default=None, exclude=True)  # in place of the two above
    only: list[str] = []
    refresh: float | str | None = None  # as it was typed
    pilot: int = 0
    partial: bool = False
    allow_shrink: bool = False
    files: dict[str, str] = {}  # to import, by dataset name
    command: str = "draftset run RECIPE"  # starts this again, for messages
    rerun_form: str = ""  # the deployment that does the same from the UI

    @property
    def writes_attempts(self) -> bool:
        """Such a run holds the output's lease. The others work beside it."""
        return self.action in ("generate", "import")

    @property
    def changes_recipe(self) -> bool:
        """Whether its flags make it use other replies than its recipe file does."""
        keys = self.overrides if self.recipe else ()
        return any(key.startswith(("model.", "sampling.", "datasets")) for key in keys)

    def load(self) -> Recipe:
        return self.loaded or load_recipe(
            Path(self.recipe) if self.recipe else None, self.overrides
        )

    def check(self, recipe: Recipe, output: Folder) -> None:
        """Finds the faults in its datasets that can be found without reading a row."""
        if self.action in ("import", "check"):
            return
        self.refresh_share(recipe)
        if not recipe.datasets:
            raise InputError(
                "There are no datasets. Add `datasets` to the recipe, or pass --dataset."
            )
        if unknown := [name for name in self.only if name not in recipe.datasets]:
            raise InputError(
                f"There is no dataset {unknown[0]!r}. The recipe has {', '.join(recipe.datasets)}."
            )
        if self.pilot and len(recipe.recorded) == len(recipe.datasets):
            raise InputError("Every dataset has recorded replies, so there is nothing to pilot.")
        for name, dataset in recipe.datasets.items():
            if not dataset.keep_rotated:
                fingerprint(recipe, name, [], output)

    def commands(self, output: Folder) -> Commands:
        # An S3 URL alone would lack the recipe's endpoint and keys.
        by_recipe = output.options and self.recipe and "output.path" not in self.overrides
        argument = shlex.quote(self.recipe if by_recipe else output.url)
        return Commands(self.command, argument, self.rerun_form)

    def refresh_share(self, recipe: Recipe) -> float:
        """The recipe's share is for its nightly runs, not for a pilot or a rerun."""
        if self.refresh is not None:
            return share_given_as("refresh", self.refresh)
        return 0 if self.only or self.pilot else recipe.refresh


def share_given_as(name: str, value: str | float) -> float:
    try:
        return parse_share(value)
    except ValueError as error:
        raise InputError(f"{name} is wrong: {error}.") from None
