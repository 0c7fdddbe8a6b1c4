"""The keys to a recipe's server and output, from its blocks or from the environment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from draftset.errors import InputError
from draftset.recipe.recipe import Recipe
from draftset.storage import Folder


@dataclass(frozen=True, repr=False)
class Secrets:
    """From blocks. Without them, the environment has the keys."""

    api_key: str = ""
    storage_options: Mapping[str, Any] = field(default_factory=dict)


def api_key_of(recipe: Recipe, secrets: Secrets) -> str:
    return secrets.api_key or api_key_in(recipe.server.api_key_env)


def output_of(recipe: Recipe, secrets: Secrets) -> Folder:
    endpoint = {"endpoint_url": recipe.output.endpoint_url} if recipe.output.endpoint_url else {}
    return Folder(recipe.output.path, {**secrets.storage_options, **endpoint})


def api_key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    if variable and not key:
        # Not quoted unless it looks like a name: people paste the key itself here.
        shown = variable if variable.isupper() and variable.isidentifier() else "that is named"
        raise InputError(f"The environment variable {shown} for the server's API key is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The API key in {variable} holds characters that HTTP cannot carry.")
    return key
