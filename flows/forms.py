"""The flows that deployments run. Their parameters and docstrings are the forms in the UI."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from prefect import State, flow
from prefect.runtime import deployment
from pydantic import Field

from draftset.flows.check import check as check_servers
from draftset.flows.crash_hook import EVALUATION_HOOKS, HOOKS
from draftset.flows.evaluation_run import conduct_evaluation
from draftset.flows.flow_run import conduct
from draftset.flows.pilot import pilot as try_a_little
from draftset.flows.regenerate import regenerate as generate_and_publish
from draftset.pipeline.order import Order


# The same name as the flow of `draftset run`, so that they share one history.
@flow(name="draftset-run", persist_result=False, **HOOKS)
async def regenerate(
    recipe: str,
    refresh: str = "",
    pilot: Annotated[int, Field(ge=0)] = 0,
) -> State[Any]:
    """Generate what is new, changed or missing, and publish it if every gate passes.

    Args:
        recipe: The recipe's file, on the machine that does the run.
        refresh: Also regenerate this share of the oldest conversations, such as 20% or 0.2.
            Leave it empty for the recipe's own.
        pilot: Above 0, try only this many conversations of each dataset, project the rest and
            publish nothing.
    """
    order = _order(recipe, refresh=refresh.strip() or None, pilot=pilot)
    return await conduct(try_a_little if pilot else generate_and_publish, order)


@flow(name="draftset-rerun", persist_result=False, **HOOKS)
async def rerun(recipe: str, datasets: Annotated[list[str], Field(min_length=1)]) -> State[Any]:
    """Mend or resample the rejected replies of chosen datasets, and publish if all then pass.

    Args:
        recipe: The recipe's file, on the machine that does the run.
        datasets: The datasets to rerun. Their kept replies, and all other datasets, are reused.
    """
    return await conduct(generate_and_publish, _order(recipe, only=list(dict.fromkeys(datasets))))


@flow(name="draftset-check", persist_result=False)
async def check(recipe: str) -> State[Any]:
    """Probe the recipe's running servers, to catch one that lost its parsers. It starts none.

    Args:
        recipe: The recipe's file, on the machine that does the run.
    """
    return await conduct(check_servers, _order(recipe, action="check"))


@flow(name="draftset-evaluate", persist_result=False, **EVALUATION_HOOKS)
async def evaluate(
    recipe: str,
    urls: list[str] = [],  # noqa: B006 (None would make the form a choice of types)
    sources: list[str] = [],  # noqa: B006
    limit: Annotated[int, Field(ge=0)] = 0,
) -> State[Any]:
    """Measure a draft's acceptance length slice by slice, or compare drafts.

    Args:
        recipe: The recipe's file, on the machine that does the run.
        urls: Servers that decode with a draft. The others are compared with the first.
            Leave it empty for the recipe's own.
        sources: Files, folders, globs, URLs or Hub ids to take prompts from. A path is relative
            to the recipe. Leave it empty for the latest release's validation prompts.
        limit: How many conversations to take from each dataset. 0 means 200 of a release's, and
            1,000 of a source's.
    """
    return await conduct_evaluation(_order(recipe), urls, sources, limit or None)


def _order(recipe: str, **asked: Any) -> Order:
    path = str(Path(recipe).expanduser().absolute())
    stem, _, kind = (deployment.name or "").rpartition("-")
    return Order(
        recipe=path,
        command=shlex.join(["draftset", "run", path]),
        rerun_form=f"{stem}-rerun" if kind in ("regenerate", "rerun") else "",
        **asked,
    )
