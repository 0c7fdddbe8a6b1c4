"""Calling the recipe's `notify` block."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from prefect.blocks.core import Block
from prefect.runtime import flow_run

from draftset.errors import DraftsetError, InputError, StoppedEarly
from draftset.pipeline.order import Order
from draftset.recipe.yaml_file import read_yaml

logger = logging.getLogger(__name__)

_SEND_SECONDS = 20
_BODY_CHARS = 1800  # Discord, the strictest service, takes 2,000


class Alerts:
    """The block is loaded ahead, so that it can still be called while Prefect's API is down."""

    def __init__(self, block: Any, about: str, link: str) -> None:
        self._block = block
        self._about = about
        self._link = link
        self._sendings: dict[str, asyncio.Task[None]] = {}

    @classmethod
    async def of(cls, order: Order, link: str) -> "Alerts":
        name = _block_name(order)
        about = f"draftset {Path(order.recipe).stem}".strip()
        return cls(await _load(name) if name else None, about, link)

    def send(self, what: str, cause: str) -> None:
        """Returns at once. A cause that several datasets share is sent once."""
        if self._block is not None and cause not in self._sendings:
            body = cause if len(cause) <= _BODY_CHARS else f"{cause[:_BODY_CHARS]} [...]"
            sending = self._send(f"{self._about}: {what}", f"{body}\n{self._link}".strip())
            self._sendings[cause] = asyncio.create_task(sending)

    async def sent(self) -> None:
        await asyncio.gather(*self._sendings.values())

    async def _send(self, subject: str, body: str) -> None:
        block = self._block
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                with getattr(block, "raise_on_failure", nullcontext)():
                    await getattr(block, "anotify", block.notify)(body=body, subject=subject)
        except Exception as error:  # only its kind is logged: its text may hold a webhook's token
            logger.warning("The `notify` block could not send (%s).", type(error).__name__)


@asynccontextmanager
async def alerting(order: Order, what: str) -> AsyncIterator[Alerts]:
    """Any failure inside is sent as `what`. A stop that loses nothing is not a failure."""
    alerts = await Alerts.of(order, flow_run.ui_url or "")
    try:
        yield alerts
    except StoppedEarly:
        raise
    except Exception as error:
        alerts.send(what, str(error) if isinstance(error, DraftsetError) else repr(error))
        raise
    finally:
        await alerts.sent()


def _block_name(order: Order) -> str:
    """A recipe that a late edit broke is a failure to tell of, too."""
    with suppress(InputError):
        return order.load().notify
    with suppress(InputError):
        name = read_yaml(Path(order.recipe))[0].get("notify")
        return name if isinstance(name, str) else ""
    return ""


async def _load(name: str) -> Block:
    try:
        block: Block = await Block.aload(name)
    except (ValueError, KeyError, RuntimeError) as error:
        raise InputError(
            f"`notify` names {name!r}, and Prefect has no such block.\n  Create it under Blocks "
            "in the Prefect UI, and name it like slack-webhook/gpu-alerts."
        ) from error
    if "notify" not in block.get_block_capabilities():
        raise InputError(f"`notify` names {name!r}, which is not a notification block.")
    return block
