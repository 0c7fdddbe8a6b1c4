"""A run's artifacts, posted from the side: a slow or absent API delays no work and fails none."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from prefect.artifacts import (
    acreate_markdown_artifact,
    acreate_progress_artifact,
    aupdate_progress_artifact,
)

from draftset.pipeline.run import Run
from draftset.tasks.pages import progress_page

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 10
_LAST_CALL_SECONDS = 30

_Post = Callable[[], Awaitable[object]]
_posts: ContextVar[asyncio.Queue[_Post]] = ContextVar("posts")


@asynccontextmanager
async def posting() -> AsyncIterator[None]:
    """One at a time, because a burst of writes can lock Prefect's SQLite database."""
    posts: asyncio.Queue[_Post] = asyncio.Queue()
    _posts.set(posts)
    poster = asyncio.create_task(_keep_posting(posts))
    patience = _LAST_CALL_SECONDS
    try:
        yield
    except asyncio.CancelledError:
        patience = 1
        raise
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(posts.join(), patience)
        poster.cancel()


def show(title: str, summary: str, page: Callable[[], str]) -> None:
    """`page` makes Markdown, and is called on a thread."""

    async def post() -> None:
        await acreate_markdown_artifact(await asyncio.to_thread(page), _key(title), summary)

    _posts.get().put_nowait(post)


@asynccontextmanager
async def showing_progress(run: Run) -> AsyncIterator[None]:
    artifact = None

    async def post() -> None:
        nonlocal artifact
        percent, page = progress_page(run.snapshot())
        if artifact:
            await aupdate_progress_artifact(artifact, percent, page)
        else:
            artifact = await acreate_progress_artifact(percent, "progress", page)

    async def keep_asking() -> None:
        while True:
            posts.put_nowait(post)
            await posts.join()  # so that an outage builds up no backlog
            await asyncio.sleep(_PROGRESS_SECONDS)

    posts = _posts.get()
    asking = asyncio.create_task(keep_asking())
    try:
        yield
    finally:
        asking.cancel()
        posts.put_nowait(post)


async def _keep_posting(posts: asyncio.Queue[_Post]) -> None:
    while True:
        post = await posts.get()
        try:
            await post()
        except Exception as error:
            logger.warning("An artifact did not reach Prefect: %r", error)
        posts.task_done()


def _key(title: str) -> str:
    """Prefect takes only lowercase letters, digits and dashes. The page has the real name."""
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))
