"""The recipe that an import runs by."""

import logging
from pathlib import Path

from pydantic import BaseModel

from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.output import OutputSettings
from draftset.recipe.recipe import Recipe
from draftset.store.store import Store

logger = logging.getLogger(__name__)


class Imports(BaseModel):
    """The files imported into an output so far, by dataset name."""

    files: dict[str, str] = {}


def import_recipe(recipe: Recipe, store: Store, new: dict[str, str]) -> Recipe:
    """The recipe with one dataset per import, so that ten files add up to one release."""
    files, names = {}, {path: name for name, path in new.items()}
    earlier = store.read_note("imports", Imports, "then import the earlier files again, at no cost")
    for each, path in (earlier or Imports()).files.items():
        if path in names:
            files[names[path]] = path
        elif each in new:
            logger.warning("%s was %s until now. To keep both files, give --name.", each, path)
        elif Path(path).exists():
            files[each] = path
        else:
            logger.warning("%s is left out, because %s is gone.", each, path)
    datasets = {}
    for each, path in (files | new).items():
        own = recipe.datasets.get(each)
        kept = {key: getattr(own, key) for key in ("sampling", "gates", "license") if own}
        settings = {"source": path, "history": "recorded", "max_turns": 1} | kept
        datasets[each] = DatasetSettings.model_validate(settings)
    # The recipe's budget is for its own datasets. An import takes every row.
    changes = {"datasets": datasets, "token_budget": None, "output": _output(recipe, datasets)}
    return recipe.model_copy(update=changes)


def _output(recipe: Recipe, imported: dict[str, DatasetSettings]) -> OutputSettings:
    """A trainer reads the recipe's own datasets from a fixed place, which is left alone."""
    exports = recipe.output.exports
    if recipe.datasets.keys() - imported.keys() and any(each.to for each in exports):
        logger.warning("The recipe's exports are for its own datasets, so they stay as they are.")
        exports = [each for each in exports if not each.to]
    return recipe.output.model_copy(update={"exports": exports})
