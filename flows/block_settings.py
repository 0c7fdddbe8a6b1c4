"""A recipe with its blocks filled in. Prefect is imported only if it names one."""

from draftset.access import Secrets
from draftset.recipe.recipe import Recipe


def names_blocks(recipe: Recipe) -> bool:
    return bool(recipe.server.block or recipe.output.block)


def with_blocks(recipe: Recipe) -> tuple[Recipe, Secrets]:
    if not names_blocks(recipe):
        return recipe, Secrets()
    from draftset.blocks.settings import resolve_blocks

    return resolve_blocks(recipe)
