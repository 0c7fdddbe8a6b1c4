"""Calling the recipe's `notify` block."""

import asyncio
import logging
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from prefect.blocks.core import Block

from draftset.errors import InputError
from draftset.pipeline.order import Order
from draftset.pipeline.summary import Summary
from draftset.recipe.yaml_file import read_yaml

logger = logging.getLogger(__name__)

_SEND_SECONDS = 20
_BODY_CHARS = 1800  # Discord, the strictest service, takes 2,000


class Alerts:
    """The block is loaded ahead, so that it can still be called while Prefect's API is down."""

    def __init__(self, order: Order, link: str | None) -> None:
        self._order = order
        self._link = link or ""
        self._block: Any = None
        self._sendings: list[asyncio.Task[None]] = []

    async def load(self) -> None:
        """`publish` and `import` are run by hand, and send nothing."""
        if self._order.action in ("generate", "check") and (name := _block_name(self._order)):
            self._block = await _load(name)

    def send(self, what: str, cause: str) -> None:
        """Returns at once."""
        if self._block is not None:
            about = f"draftset {Path(self._order.recipe).stem}".strip()
            body = cause if len(cause) <= _BODY_CHARS else f"{cause[:_BODY_CHARS]} [...]"
            sending = self._send(f"{about}: {what}", f"{body}\n{self._link}".strip())
            self._sendings.append(asyncio.create_task(sending))

    def send_ending(self, summary: Summary) -> None:
        if summary.has_failed and self._order.action == "check":
            self.send("a server failed its check", summary.text)
        elif summary.alert:
            self.send(summary.alert, summary.text)

    async def sent(self) -> None:
        await asyncio.gather(*self._sendings)

    async def _send(self, subject: str, body: str) -> None:
        block = self._block
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                with getattr(block, "raise_on_failure", nullcontext)():
                    await getattr(block, "anotify", block.notify)(body=body, subject=subject)
        except Exception as error:  # only its kind is logged: its text may hold a webhook's token
            logger.warning("The `notify` block could not send (%s).", type(error).__name__)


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
