"""One dataset's missing calls, fed to the fleet and stored as they are answered."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.families.family import Family
from draftset.gates.failed_tries import FailedTries, describe_bias
from draftset.gates.limits import limits_of
from draftset.gates.tripwire import Outlook, Tripwire
from draftset.generation.fleet import Fleet, Seat
from draftset.generation.oversight import Oversight
from draftset.generation.progress import Progress
from draftset.generation.retries import Tries
from draftset.ledger.ledger import Ledger
from draftset.ledger.walk import UNFIT, Redo, Walk
from draftset.records import Attempt, Reply
from draftset.store.attempts import IndexedAttempt, PackedAttempt, pack
from draftset.store.disowned import Period

logger = logging.getLogger(__name__)

_READ_AHEAD = 256


class Tripped(DraftsetError):
    """A dataset is all but certain to fail a gate."""


class Round(NamedTuple):
    """The calls that one run draws for a dataset. Each round is named by when it began."""

    began: float
    interrupted: float | None  # the round before, if that did not finish
    outlook: Outlook


class _Missing(NamedTuple):
    walks: list[Walk]
    tokens_ahead: int  # supervised and stored, of the conversations before these in the order
    passed_over: int  # sound replies of the interrupted round, since the last that were missing


class Feed:
    def __init__(
        self,
        ledger: Ledger,
        round: Round,
        family: Family,
        fleet: Fleet,
        oversight: Oversight,
        progress: Progress,
        save: Callable[[PackedAttempt], None],
        clock: Clock,
    ) -> None:
        self.has_gaps = False  # whether some of the replies that it made have been disowned
        self._family = family
        self._clock = clock
        self._ledger = ledger
        self._round = round
        self._fleet = fleet
        self._oversight = oversight
        self._progress = progress
        self._save = save
        self._limits = limits_of(ledger.gates)
        self._tripwire = Tripwire(self._limits, ledger.settings.samples, round.outlook)
        self._tries: FailedTries | None = FailedTries()  # until it has warned
        self._last_made: dict[tuple[str, bool], float] = {}  # by server, and for rejects alone
        self._reported: set[tuple[str, str]] = set()  # rejects, by server and conversation
        self._finished = asyncio.Event()

    async def run(self, redo: Redo) -> None:
        """Run again with `settled_since`, it makes up for the replies that were disowned."""
        self._is_making_up = redo.settled_since < math.inf
        self._done = self._new_tokens = 0  # conversations, and their supervised tokens
        self.has_gaps = False
        try:
            async with asyncio.TaskGroup() as conversations:
                async for missing in _read_ahead(self._missing(redo)):
                    if not await self._fits_budget(missing.tokens_ahead):
                        break
                    self._tripwire.pass_over(missing.passed_over)
                    for walk in missing.walks:
                        await self._begin(walk, conversations)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._progress.total = self._progress.done

    def notice(self, disowned: Period) -> None:
        last = self._last_made.pop((disowned.server, disowned.rejects_only), -math.inf)
        self.has_gaps |= last >= disowned.since

    def _missing(self, redo: Redo) -> Iterator[_Missing]:
        tokens = passed = 0
        for walks in self._ledger.walks(redo):
            missing = [walk for walk in walks if walk.missing_key]
            later = sum(walk.supervised_tokens for walk in walks if not walk.missing_key)
            if interrupted := self._round.interrupted:
                steps = (step for walk in walks for step in walk.steps)
                passed += sum(s.newest.round == interrupted and not s.newest_reason for s in steps)
            if missing:
                yield _Missing(missing, tokens, passed)
                passed = 0
            tokens += later

    async def _fits_budget(self, stored_tokens: int) -> bool:
        """Wait while the conversations in flight are likely to fill the budget by themselves."""
        progress = self._progress
        while (room := self._ledger.budget - stored_tokens - self._new_tokens) > 0:
            guess = self._ledger.sampling.max_tokens / 4
            typical = self._new_tokens / self._done if self._done else guess
            if self._done >= 20 and typical and self._ledger.settings.token_budget:
                progress.total = progress.done + int(room / typical) + 1
            if progress.in_flight * typical < room:
                return True
            self._finished.clear()
            await self._finished.wait()
        return False

    async def _begin(self, walk: Walk, conversations: asyncio.TaskGroup) -> None:
        progress, seat = self._progress, Seat(self._fleet, is_making_up=self._is_making_up)
        if self._is_making_up and progress.done:  # it was counted as done
            progress.done -= 1
            progress.refreshed -= walk.is_refresh and progress.refreshed > 0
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
            self._done += 1
            self._progress.done += 1
            self._progress.refreshed += walk.is_refresh
            self._new_tokens += walk.supervised_tokens
        self._finished.set()

    async def _converse(self, walk: Walk, seat: Seat) -> None:
        previous: Attempt | None = None
        retried = None
        while walk.missing_key:
            if isinstance(parent := walk.parent, IndexedAttempt):  # from an earlier run
                previous = await asyncio.to_thread(self._ledger.store.attempt, parent)
            elif parent is None:
                previous = None
            messages = walk.turns.messages(previous, self._family)
            call = self._ledger.sampling.call(messages, walk.conversation.tools)
            started = self._clock.now()
            retried = walk.retried or retried  # the turns after a retry are as hard as it is
            place = self._tripwire.send(is_retry=retried is not None)
            tries = Tries(seat, self._oversight.standouts)
            reply = await tries.answer(call)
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
                origin=tries.origin(retried.round if retried else self._round.began),
            )
            packed = pack(previous, self._ledger.rules)
            self._save(packed)
            self._count(packed, tries, place)
            walk.answer(packed)

    def _count(self, attempt: PackedAttempt, tries: Tries, place: int | None) -> None:
        """`place` is the call's in the round. A retry has none."""
        reason, progress, server = self._ledger.reason(attempt), self._progress, tries.server
        self._last_made[server.name, False] = attempt.created
        if reason in UNFIT:
            return
        progress.replies += 1
        progress.rejected += bool(reason)
        progress.tokens += attempt.output_tokens
        self._mind_failed_tries(attempt)
        if reason:
            self._last_made[server.name, True] = attempt.created
            # The samples of one hard prompt say no more about a server than one of them does.
            report, limit = (server.name, attempt.sample_id), self._limits.get(reason, 1)
            if limit < 1 and report not in self._reported:
                self._reported.add(report)
                self._oversight.saw_reject(server, tries.place, reason, limit)
            if self._oversight.excuses(server):
                return
        if self._is_making_up:
            return
        self._tripwire.excuse(self._fleet.blamed)
        unsent = progress.total - progress.done - progress.in_flight
        symptom = self._tripwire.record(reason, place, server.name, unsent)
        if symptom and not self._oversight.standouts.suspects(reason):
            progress.tripped = True
            raise Tripped(symptom)

    def _mind_failed_tries(self, attempt: PackedAttempt) -> None:
        if self._tries and attempt.lost_seconds:
            self._tries.add(attempt)
            calls = self._progress.replies + self._progress.in_flight
            if bias := describe_bias(self._ledger.name, self._tries.cut_off, calls):
                logger.warning("%s", bias)
                self._tries = None


def _extends(reply: Reply, earlier: Reply) -> bool:
    row = np.concatenate([earlier.prompt_ids, earlier.output_ids])
    return np.array_equal(reply.prompt_ids[: len(row)], row)


async def _read_ahead(items: Iterator[_Missing]) -> AsyncIterator[_Missing]:
    """In a thread, because passing over a million stored conversations takes a while."""

    def start() -> asyncio.Future[list[_Missing]]:
        return asyncio.ensure_future(asyncio.to_thread(lambda: list(islice(items, _READ_AHEAD))))

    upcoming = start()
    while chunk := await upcoming:
        upcoming = start()
        for item in chunk:
            yield item
