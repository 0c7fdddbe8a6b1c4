"""Which kind of site a recipe asks for."""

from draftset.families.family import Family
from draftset.launch.boxes import Boxes
from draftset.launch.command import Command
from draftset.launch.launcher import launcher_for
from draftset.launch.site import Site
from draftset.recipe.recipe import Recipe


def site_for(recipe: Recipe, family: Family, api_key: str) -> Site | None:
    launcher = launcher_for(recipe, family, api_key)
    gpus = Command(recipe, family, api_key).gpus
    return Boxes({"the server": launcher}, gpus, api_key) if launcher else None
