"""An order: a recipe, and what one run is asked to do with it. It holds no secret, because Prefect
stores and shows a flow's parameters."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from draftset.errors import InputError
from draftset.job import Job, Secrets, output_of
from draftset.prompts.prepare import fingerprint
from draftset.recipe.loading import load_recipe
from draftset.recipe.recipe import Recipe
from draftset.settings import parse_share


class Order(BaseModel, frozen=True):
    recipe: str = ""
    overrides: dict[str, Any] = {}  # by dotted key
    loaded: Recipe | None = Field(default=None, exclude=True)  # in place of the two above
    only: list[str] = []
    refresh: float | None = None
    pilot: int = 0
    command: str = "draftset run RECIPE"  # starts this again, for messages
    rerun_form: str = ""  # the deployment that does the same from the UI

    def load(self) -> Recipe:
        return self.loaded or load_recipe(
            Path(self.recipe) if self.recipe else None, self.overrides
        )

    def job(self, recipe: Recipe, secrets: Secrets) -> Job:
        """Finds every fault that can be found without reading a row or starting a server."""
        if not recipe.datasets:
            raise InputError(
                "There are no datasets. Add `datasets` to the recipe, or pass --dataset."
            )
        if unknown := [name for name in self.only if name not in recipe.datasets]:
            raise InputError(
                f"There is no dataset {unknown[0]!r}. The recipe has {', '.join(recipe.datasets)}."
            )
        output = output_of(recipe, secrets)
        for name in recipe.datasets:
            fingerprint(recipe, name, [], output)
        return Job(
            recipe,
            secrets,
            command=self.command,
            recipe_file=self.recipe if "output.path" not in self.overrides else "",
            rerun_form=self.rerun_form,
            pilot=self.pilot,
        )

    def datasets(self, recipe: Recipe) -> list[str]:
        return [name for name in recipe.datasets if not self.only or name in self.only]

    def refresh_share(self, recipe: Recipe) -> float:
        """The recipe's share is for its nightly runs, not for a pilot or a rerun."""
        if self.refresh is not None:
            return self.refresh
        return 0 if self.only or self.pilot else recipe.refresh


def share_given_as(name: str, value: str | float) -> float:
    try:
        return parse_share(value)
    except ValueError as error:
        raise InputError(f"{name} is wrong: {error}.") from None
