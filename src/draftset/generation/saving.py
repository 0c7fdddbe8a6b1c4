"""The two chores that take a live run's tokens to safety."""

import asyncio
import logging

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.store.store import Store

logger = logging.getLogger(__name__)


async def keep_sealing(store: Store, clock: Clock) -> None:
    interval = clock.seal_in_folder if store.output.is_local else clock.seal_on_s3
    sealed = clock.monotonic()
    while True:
        await asyncio.sleep(clock.tick)
        if store.journal.is_full or clock.monotonic() - sealed >= interval:
            sealed = clock.monotonic()
            try:
                await asyncio.to_thread(store.journal.seal)
            except DraftsetError as error:
                logger.warning("Replies stay in the local journal for now. %s", error)


async def keep_saving(store: Store, clock: Clock) -> None:
    while True:
        await asyncio.sleep(clock.save_beginnings)
        for save in store.journal.sync, store.beginnings.save:
            try:
                await asyncio.to_thread(save)
            except DraftsetError as error:
                logger.warning("The newest tokens stay in memory for now. %s", error)
