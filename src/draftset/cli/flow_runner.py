"""Starting a flow from a terminal, watching it, and leaving with its exit status."""

import asyncio
import shlex
from importlib import import_module
from pathlib import Path

import typer

from draftset.access import output_of
from draftset.cli.arguments import is_recipe, resolved, stored_recipe
from draftset.cli.display import Display
from draftset.errors import InputError
from draftset.flows.block_settings import names_blocks, with_blocks
from draftset.flows.prefect_server import prefect_api
from draftset.garbage import collect_seldom
from draftset.model import Model
from draftset.pipeline.order import Order
from draftset.recipe.server import base_url
from draftset.servers.connection import Connection
from draftset.servers.info import read_info
from draftset.storage import Folder
from draftset.store.store import Store


def dry_run(order: Order) -> None:
    from draftset.pipeline.conductor import Conductor
    from draftset.pipeline.dry_run import dry_run
    from draftset.pipeline.log import logging_to
    from draftset.pipeline.run import Run

    run = Run(order, *resolved(order.load()))
    with logging_to(Display()):
        asyncio.run(dry_run(run, Conductor(run.brake)))


def start(flow: str, order: Order) -> None:
    """`flow` is a module of `flows` and a name in it. Importing it takes seconds, so that and the
    checks are done while a temporary Prefect server starts."""
    collect_seldom()
    recipe, display = order.load(), Display()
    with prefect_api() as wait_until_ready:
        if names_blocks(recipe):
            wait_until_ready()
        recipe, secrets = with_blocks(recipe)
        output = output_of(recipe, secrets)
        order.check(recipe, output)
        Model(recipe)
        module, _, name = flow.partition(".")
        prefect_flow = getattr(import_module(f"draftset.flows.{module}"), name)
        from draftset.flows.flow_run import outcome_of

        wait_until_ready()
        loop = asyncio.new_event_loop()  # asyncio.run would wait for a stopped stage's thread
        with display.following(Store(output)):
            state = loop.run_until_complete(prefect_flow(order, return_state=True))
        status = display.close_with(loop.run_until_complete(outcome_of(state)))
    raise typer.Exit(status)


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


def order_to_publish(output: str, partial: bool, purpose: str = "To publish from") -> Order:
    if is_recipe(output):
        path, command = str(Path(output).absolute()), shlex.join(["draftset", "run", output])
        return Order(action="publish", recipe=path, command=command, partial=partial)
    store = Store(Folder(output))
    store.require()
    recipe = stored_recipe(store, f"{purpose} {store.output}")
    here = recipe.output.model_copy(update={"path": store.output.url, "block": ""})
    return Order(
        action="publish", loaded=recipe.model_copy(update={"output": here}), partial=partial
    )
