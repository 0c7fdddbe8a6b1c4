"""`draftset run`, `publish`, `compact` and `import`: the commands that change an output."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from draftset.errors import InputError
from draftset.recipe.source_names import named, stem

RecipeArgument = Annotated[
    Path | None, typer.Argument(help="The recipe. Flags override it, and are enough without one.")
]
Model = Annotated[str | None, typer.Option(metavar="ID_OR_DIR", help="A Hub id or a folder.")]
FamilyName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model's family, if it is not detected.")
]
Output = Annotated[str | None, typer.Option(metavar="DIR_OR_URL", help="A folder or s3:// URL.")]
AllowShrink = Annotated[
    bool,
    typer.Option("--allow-shrink", help="Accept a dataset that shrank, even with signs of damage."),
]


def run(
    recipe: RecipeArgument = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Rerun this dataset, rejects included. Repeatable."),
    ] = None,
    refresh: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Also regenerate the oldest conversations, e.g. 10%."),
    ] = None,
    pilot: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Try N conversations a dataset, and project the rest."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be reused, generated and launched.")
    ] = False,
    model: Model = None,
    family: FamilyName = None,
    url: Annotated[
        list[str] | None, typer.Option("--url", metavar="URL", help="A running server. Repeatable.")
    ] = None,
    dataset: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="A file, folder, glob, URL or Hub id. Repeatable."),
    ] = None,
    output: Output = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="A ceiling on requests per server.")
    ] = None,
    allow_shrink: AllowShrink = False,
) -> None:
    """Generate what the store lacks, gate it, and publish a release."""
    _say_at_once()
    from draftset.cli import flow_runner
    from draftset.pipeline.order import Order, share_given_as

    if not (recipe or dataset):
        raise InputError(
            "Give a recipe, or --model and --dataset. `draftset init` writes a recipe."
        )
    if url and not (recipe or model):
        model = flow_runner.served_model(url[0])
    flags = {"model": model, "family": family, "url": url, "dataset": dataset, "output": output}
    flags |= {"max-tokens": max_tokens, "concurrency": concurrency}  # type: ignore[dict-item]
    overrides = _overrides(model, family, output) | _given(
        {
            "server.urls": url,
            "server.concurrency": concurrency,
            "sampling.max_tokens": max_tokens,
            "datasets": dataset and named(dataset),
        }
    )
    if url:  # these servers take the place of any that the recipe would launch
        overrides |= {f"server.{key}": "" for key in ("python", "ssh", "unit", "urls_file")}
        overrides["server.slurm"] = None
    order = Order(
        recipe=str(recipe.absolute()) if recipe else "",
        overrides=overrides,
        only=list(dict.fromkeys(only or [])),
        refresh=None if refresh is None else share_given_as("--refresh", refresh),
        pilot=pilot or 0,
        allow_shrink=allow_shrink,
        command=_command(recipe, flags) + " --allow-shrink" * allow_shrink,
    )
    if dry_run:
        flow_runner.dry_run(order)
    else:
        flow_runner.start("pilot.pilot_flow" if pilot else "regenerate.run_flow", order)


def publish(
    output: Annotated[str, typer.Argument(help="A run's output, or its recipe.")],
    partial: Annotated[
        bool, typer.Option("--partial", help="Publish although conversations are still pending.")
    ] = False,
    allow_shrink: AllowShrink = False,
) -> None:
    """Make a gated release of what is stored, with no server. It works beside a live run."""
    _say_at_once()
    from draftset.cli import flow_runner

    order = flow_runner.order_to_publish(output, partial)
    flow_runner.start(
        "publish.publish_flow", order.model_copy(update={"allow_shrink": allow_shrink})
    )


def compact(
    output: Annotated[str, typer.Argument(help="A run's output, or its recipe.")],
    drop_unused: Annotated[
        bool,
        typer.Option(
            "--drop-unused",
            help="Also remove the replies that neither the recipe nor a release uses.",
        ),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Merge the store's small segments. No run may be live."""
    from draftset.cli.compact import compact_store

    compact_store(output, drop_unused=drop_unused, dry_run=dry_run)


def import_(
    file: Annotated[Path, typer.Argument(help="A raw_responses.jsonl.")],
    recipe: RecipeArgument = None,
    model: Model = None,
    family: FamilyName = None,
    output: Output = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The dataset's name. By default, the file's."),
    ] = None,
    allow_shrink: AllowShrink = False,
) -> None:
    """Rescue replies that an older script saved as text. They pass the same gates."""
    _say_at_once()
    from draftset.cli import flow_runner
    from draftset.pipeline.order import Order

    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    file = file.absolute()
    # The old script gave every dataset's file this name, each in a folder of its own.
    name = name or (file.parent.name if file.stem == "raw_responses" else stem(str(file)))
    order = Order(
        action="import",
        recipe=str(recipe.absolute()) if recipe else "",
        overrides=_overrides(model, family, output),
        files={name: str(file)},
        allow_shrink=allow_shrink,
    )
    flow_runner.start("publish.import_flow", order)


def _say_at_once() -> None:
    """The libraries take seconds to load."""
    print("Loading the tokenizer and checking the recipe...", flush=True)


def _overrides(model: str | None, family: str | None, output: str | None) -> dict[str, Any]:
    return _given({"model.id": model, "model.family": family, "output.path": output})


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [])}


def _command(recipe: Path | None, flags: dict[str, Any]) -> str:
    words = ["draftset", "run", *([str(recipe)] if recipe else [])]
    for flag, values in _given(flags).items():
        for value in values if isinstance(values, list) else [values]:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)
