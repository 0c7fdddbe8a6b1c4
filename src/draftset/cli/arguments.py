"""From a command's arguments to a recipe or an output."""

from pathlib import Path

from draftset.access import Secrets, output_of
from draftset.errors import InputError
from draftset.flows.block_settings import names_blocks, with_blocks
from draftset.flows.prefect_server import prefect_api
from draftset.recipe.loading import load_recipe
from draftset.recipe.recipe import Recipe
from draftset.storage import Folder
from draftset.store.store import Store


def is_recipe(argument: str) -> bool:
    return argument.lower().endswith((".yaml", ".yml"))


def resolved(recipe: Recipe) -> tuple[Recipe, Secrets]:
    if not names_blocks(recipe):
        return recipe, Secrets()
    with prefect_api() as wait_until_ready:
        wait_until_ready()
        return with_blocks(recipe)


def stored_recipe(store: Store, purpose: str) -> Recipe:
    """The last run's. A file in an output must not be able to make us run a repository's code."""
    recipe = store.read_note("recipe", Recipe)
    if recipe is None or recipe.model.trust_remote_code:
        raise InputError(f"{purpose}, give its recipe in place of the output.")
    return recipe


def output_folder(argument: str) -> Folder:
    """A recipe stands for its output, and brings the S3 endpoint and keys with it."""
    if is_recipe(argument):
        return output_of(*resolved(load_recipe(Path(argument))))
    return Folder(argument)
