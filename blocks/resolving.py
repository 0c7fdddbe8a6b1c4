"""Filling in the blocks that a recipe names."""

from typing import TypeVar, cast

from prefect.blocks.core import Block

from draftset.blocks.server import DraftsetServer
from draftset.blocks.storage import DraftsetStorage
from draftset.errors import InputError
from draftset.job import Secrets
from draftset.recipe.recipe import Recipe, RecipeServer, overlay
from draftset.recipe.server import ServerSettings

B = TypeVar("B", bound=Block)


def resolve_blocks(recipe: Recipe) -> tuple[Recipe, Secrets]:
    server, output, api_key, storage_options = recipe.server, recipe.output, "", {}
    if server.block:
        block = _load(DraftsetServer, server.block, "server.block")
        given = block.model_dump(include=set(ServerSettings.model_fields), exclude_defaults=True)
        server = overlay(RecipeServer.model_validate(given), server)
        api_key = block.api_key.get_secret_value()
    if output.block:
        storage = _load(DraftsetStorage, output.block, "output.block")
        given = storage.model_dump(include={"path", "endpoint_url"}, exclude_defaults=True)
        output = overlay(output.model_copy(update=given), output)
        if "path" not in output.model_fields_set:
            raise InputError(f"Neither the block {output.block} nor `output.path` gives a path.")
        if key := storage.access_key_id.get_secret_value():
            storage_options = {"key": key, "secret": storage.secret_access_key.get_secret_value()}
    resolved = recipe.model_copy(update={"server": server, "output": output})
    return resolved, Secrets(api_key, storage_options)


def _load(kind: type[B], name: str, key: str) -> B:
    try:
        return cast(B, kind.load(name, _sync=True))  # type: ignore[call-arg]
    except ValueError as error:
        raise InputError(
            f"`{key}` names {name!r}, and Prefect has no valid {kind.get_block_type_name()} block "
            "of that name.\n  Create it under Blocks in the Prefect UI."
        ) from error
