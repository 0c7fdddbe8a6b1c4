"""Filling in the blocks that a recipe names."""

from typing import TypeVar, cast

from prefect.blocks.core import Block
from pydantic import SecretStr, ValidationError

from draftset.access import Secrets
from draftset.blocks.server import DraftsetServer
from draftset.blocks.storage import DraftsetStorage
from draftset.errors import InputError
from draftset.recipe.recipe import Recipe, RecipeServer, overlay
from draftset.recipe.server import ServerSettings

B = TypeVar("B", bound=Block)


def resolve_blocks(recipe: Recipe) -> tuple[Recipe, Secrets]:
    server, output, api_key, storage_options = recipe.server, recipe.output, "", {}
    if server.block:
        block = _load(DraftsetServer, server.block, "server.block")
        given = block.model_dump(include=set(ServerSettings.model_fields), exclude_defaults=True)
        if api_key := _revealed(block.api_key, server.block):
            given.pop("api_key_env", None)  # unused then, and it may be the key, pasted twice
        server = overlay(RecipeServer.model_validate(given), server)
    if output.block:
        storage = _load(DraftsetStorage, output.block, "output.block")
        given = storage.model_dump(include={"path", "endpoint_url"}, exclude_defaults=True)
        output = overlay(output.model_copy(update=given), output)
        if "path" not in output.model_fields_set:
            raise InputError(f"Neither the block {output.block} nor `output.path` gives a path.")
        if not output.path.startswith(("s3://", "/", "~")):  # a worker's folder could be any
            raise InputError(f"The block {output.block} needs an s3:// URL or an absolute path.")
        if key := _revealed(storage.access_key_id, output.block):
            secret = _revealed(storage.secret_access_key, output.block)
            storage_options = {"key": key, "secret": secret}
    resolved = recipe.model_copy(update={"server": server, "output": output})
    return resolved, Secrets(api_key, storage_options)


def _revealed(secret: SecretStr, block: str) -> str:
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise InputError(f"A key in the block {block} holds characters that HTTP cannot carry.")
    return text


def _load(kind: type[B], name: str, key: str) -> B:
    try:
        return cast(B, kind.load(name, _sync=True))  # type: ignore[call-arg]
    except (ValueError, RuntimeError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ValidationError):  # not chained, as it quotes the block's values
            raise InputError(f"The block {name} is wrong. {_faults(cause)}") from None
        raise InputError(
            f"`{key}` names {name!r}, and Prefect has no {kind.get_block_type_name()} block "
            "of that name.\n  Create it under Blocks in the Prefect UI."
        ) from error


def _faults(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()
    )
