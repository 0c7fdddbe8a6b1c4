"""From an order to a job. Prefect is imported only for a recipe that names a block."""

from draftset.job import Job, Secrets
from draftset.pipeline.order import Order
from draftset.recipe.recipe import Recipe


def names_blocks(recipe: Recipe) -> bool:
    return bool(recipe.server.block or recipe.output.block)


def with_blocks(recipe: Recipe) -> tuple[Recipe, Secrets]:
    if not names_blocks(recipe):
        return recipe, Secrets()
    from draftset.blocks.settings import resolve_blocks

    return resolve_blocks(recipe)


def load_job(order: Order) -> Job:
    return order.job(*with_blocks(order.load()))
