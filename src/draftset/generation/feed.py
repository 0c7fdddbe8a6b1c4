"""One dataset's missing calls, fed to the fleet and stored as they are answered."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice

import numpy as np

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.families.family import Family
from draftset.gates.limits import Tripwire
from draftset.generation.fleet import Fleet, Seat
from draftset.generation.progress import Progress
from draftset.generation.retries import answer
from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import UNFIT, Redo, Walk
from draftset.records import Attempt, Reply
from draftset.store.attempts import IndexedAttempt, PackedAttempt, pack

_READ_AHEAD = 256


class Tripped(DraftsetError):
    """Too many of a dataset's latest replies were rejected."""


class Feed:
    def __init__(
        self,
        ledger: Ledger,
        family: Family,
        fleet: Fleet,
        progress: Progress,
        save: Callable[[PackedAttempt], None],
        clock: Clock,
    ) -> None:
        self._family = family
        self._clock = clock
        self._ledger = ledger
        self._fleet = fleet
        self._progress = progress
        self._save = save
        self._tripwire = Tripwire(ledger.gates)
        self._new_tokens = 0  # supervised, of the conversations finished here
        self._finished = asyncio.Event()

    async def run(self, redo: Redo) -> None:
        try:
            async with asyncio.TaskGroup() as conversations:
                async for stored_tokens, walks in _read_ahead(self._missing(redo)):
                    if not await self._fits_budget(stored_tokens):
                        break
                    for walk in walks:
                        await self._begin(walk, conversations)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._progress.total = self._progress.done

    def _missing(self, redo: Redo) -> Iterator[tuple[int, list[Walk]]]:
        """Each with the supervised tokens that are stored ahead of it in the order."""
        tokens = 0
        for walks in self._ledger.walks(redo):
            missing = [walk for walk in walks if walk.missing_key]
            later = sum(walk.supervised_tokens for walk in walks if not walk.missing_key)
            if missing:
                yield tokens, missing
            tokens += later

    async def _fits_budget(self, stored_tokens: int) -> bool:
        """Wait while the conversations in flight are likely to fill the budget by themselves."""
        progress = self._progress
        while (room := self._ledger.budget - stored_tokens - self._new_tokens) > 0:
            guess = self._ledger.sampling.max_tokens / 4
            typical = self._new_tokens / progress.done if progress.done else guess
            if progress.done >= 20 and typical and self._ledger.settings.token_budget:
                progress.total = progress.done + int(room / typical) + 1
            if progress.in_flight * typical < room:
                return True
            self._finished.clear()
            await self._finished.wait()
        return False

    async def _begin(self, walk: Walk, conversations: asyncio.TaskGroup) -> None:
        progress, seat = self._progress, Seat(self._fleet)
        begun = progress.done + progress.in_flight
        progress.total = max(progress.total, begun + 1)
        try:
            # The dataset that is furthest behind goes first, so all advance in proportion.
            await seat.take(priority=begun / progress.total)
            task = conversations.create_task(self._converse(walk, seat))
        except BaseException:
            seat.leave()
            raise
        progress.in_flight += 1
        task.add_done_callback(lambda _: self._end(task, walk, seat))

    def _end(self, task: asyncio.Task[None], walk: Walk, seat: Seat) -> None:
        seat.leave()
        self._progress.in_flight -= 1
        if not task.cancelled():
            self._progress.done += 1
            self._progress.refreshed += walk.is_refresh
            self._new_tokens += walk.supervised_tokens
        self._finished.set()

    async def _converse(self, walk: Walk, seat: Seat) -> None:
        previous: Attempt | None = None
        while walk.missing_key:
            if isinstance(parent := walk.parent, IndexedAttempt):  # from an earlier run
                previous = await asyncio.to_thread(self._ledger.store.attempt, parent)
            elif parent is None:
                previous = None
            messages = walk.turns.messages(previous, self._family)
            call = self._ledger.sampling.call(messages, walk.conversation.tools)
            started = self._clock.now()
            reply = await answer(call, seat)
            previous = Attempt(
                key=walk.missing_key,
                dataset=self._ledger.name,
                sample_id=walk.conversation.sample_id,
                sample=walk.sample,
                turn=walk.turns.turn,
                call=call,
                reply=reply,
                created=self._clock.now(),
                seconds=self._clock.now() - started,
                extends=previous is not None and _extends(reply, previous.reply),
            )
            packed = pack(previous, self._ledger.rules)
            self._save(packed)
            self._count(packed, walk)
            walk.answer(packed)

    def _count(self, attempt: PackedAttempt, walk: Walk) -> None:
        reason = self._ledger.reason(attempt)
        if reason in UNFIT:
            return
        self._progress.replies += 1
        self._progress.rejected += bool(reason)
        self._progress.tokens += attempt.output_tokens
        if reason == "error" and walk.failed_before:
            return  # no news: a night that only retries old errors would trip on them
        if symptom := self._tripwire.record(reason):
            self._progress.tripped = True
            raise Tripped(symptom)


def _extends(reply: Reply, earlier: Reply) -> bool:
    row = np.concatenate([earlier.prompt_ids, earlier.output_ids])
    return np.array_equal(reply.prompt_ids[: len(row)], row)


async def _read_ahead(
    items: Iterator[tuple[int, list[Walk]]],
) -> AsyncIterator[tuple[int, list[Walk]]]:
    """In a thread, because passing over a million stored conversations takes a while."""

    def start() -> asyncio.Future[list[tuple[int, list[Walk]]]]:
        return asyncio.ensure_future(asyncio.to_thread(lambda: list(islice(items, _READ_AHEAD))))

    upcoming = start()
    while chunk := await upcoming:
        upcoming = start()
        for item in chunk:
            yield item
