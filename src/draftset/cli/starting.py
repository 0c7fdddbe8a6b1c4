"""Starting a flow from a terminal, watching it, and leaving with its exit status."""

import asyncio
import shlex
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import typer

from draftset.cli.arguments import is_recipe, resolved
from draftset.cli.display import Display
from draftset.errors import DraftsetError, InputError
from draftset.flows.block_settings import names_blocks, with_blocks
from draftset.flows.prefect_server import prefect_api
from draftset.job import Job, Secrets
from draftset.pipeline.dry_run import dry_run as describe_run
from draftset.pipeline.order import Order
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import base_url
from draftset.servers.connection import Connection
from draftset.servers.info import read_info
from draftset.storage import Folder
from draftset.store.store import Store


def dry_run(order: Order) -> None:
    job = order.job(*resolved(order.load()))
    Display().say("\n".join(describe_run(job, order)))


def run(order: Order) -> None:
    def start() -> Any:
        from draftset.flows.regenerate import run_flow

        return run_flow(order, return_state=True)

    _conduct(order.load(), order.job, start)


def publish(output: str, partial: bool) -> None:
    order = (
        Order(recipe=str(Path(output).absolute()), command=shlex.join(["draftset", "run", output]))
        if is_recipe(output)
        else _order_last_run_in(Folder(output))
    )

    def start() -> Any:
        from draftset.flows.publish import publish_flow

        return publish_flow(order, partial, return_state=True)

    _conduct(order.load(), order.job, start)


def import_file(order: Order, file: Path, name: str) -> None:
    def start() -> Any:
        from draftset.flows.publish import import_flow

        return import_flow(order, str(file), name, return_state=True)

    _conduct(order.load(), Job, start)


def served_model(url: str) -> str:
    async def ask() -> str:
        async with Connection(base_url(url)) as connection:
            info = await read_info(connection)
        return info.model_path or next(iter(info.models), "")

    try:
        model = asyncio.run(ask())
    except ValueError as error:
        raise InputError(f"--url is wrong: {error}.") from None
    if not model:
        raise InputError(f"{url} does not say which model it serves. Check it, or pass --model.")
    return model


def _order_last_run_in(output: Folder) -> Order:
    store = Store(output)
    store.require()
    recipe = store.read_note("recipe", Recipe)
    if recipe is None or recipe.model.trust_remote_code:
        # A file in an output must not be able to make us run a repository's code.
        raise InputError(f"To publish from {output}, give its recipe in place of the output.")
    here = recipe.output.model_copy(update={"path": output.url, "block": ""})
    return Order(loaded=recipe.model_copy(update={"output": here}))


def _conduct(
    recipe: Recipe,
    check: Callable[[Recipe, Secrets], Job],
    start: Callable[[], Coroutine[Any, Any, Any]],
) -> None:
    with prefect_api() as wait_until_ready:
        if names_blocks(recipe):
            wait_until_ready()
        job = check(*with_blocks(recipe))  # while a temporary Prefect server starts
        from draftset.flows.conducting import failure_of

        flow_run, display = start(), Display()
        try:
            wait_until_ready()
        except DraftsetError:
            flow_run.close()
            raise
        with display.following(job.store):
            # Not asyncio.run, which would wait for a cancelled task's thread to finish reading.
            state = asyncio.new_event_loop().run_until_complete(flow_run)
        failure = failure_of(state)
        display.close_with(state.message, failure)
    raise typer.Exit(failure.exit_status if failure else 0)
