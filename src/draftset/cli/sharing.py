"""`draftset merge` and `push`"""

from typing import Annotated

import typer

from draftset.cli.terminal import printable


def merge(
    output: Annotated[str, typer.Argument(help="The output that gains replies, or its recipe.")],
    other: Annotated[str, typer.Argument(help="The output that is only read, or its recipe.")],
) -> None:
    """Take another output's replies into this one. Both must be for the same model."""
    from draftset.cli.arguments import is_recipe, output_folder, resolved
    from draftset.cli.flow_runner import order_to_publish
    from draftset.pipeline.run import Run
    from draftset.sharing.merge import merge
    from draftset.storage import Folder

    order = order_to_publish(output, partial=False, purpose="To merge into")
    run = Run(order, *resolved(order.load()))
    folder = output_folder(other) if is_recipe(other) else Folder(other, run.store.output.options)
    _say("\n".join(merge(run, folder)))


def push(
    output: Annotated[
        str, typer.Argument(help="An output or recipe, for its latest release, or one release.")
    ],
    name: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The dataset on the Hub.")],
    public: Annotated[bool, typer.Option("--public", help="Let anyone read it.")] = False,
    allow_logs: Annotated[
        bool, typer.Option("--allow-logs", help="With --public, also if rows come from logs.")
    ] = False,
) -> None:
    """Upload a release to the Hub, as a private dataset."""
    from draftset.cli.arguments import output_folder
    from draftset.release.reader import Release
    from draftset.sharing.push import push

    push(Release.open(output_folder(output)), name, public=public, allow_logs=allow_logs, say=_say)


def _say(text: str) -> None:
    print(printable(text), flush=True)
