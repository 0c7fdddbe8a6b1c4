"""One dataset's missing calls, fed to the fleet and stored as they are answered."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.families.family import Family
from draftset.gates.failed_tries import FailedTries, describe_bias
from draftset.gates.limits import limits_of
from draftset.gates.tripwire import Outlook, Places, Tripwires
from draftset.generation.budget import Begun, Budget
from draftset.generation.fleet import Fleet, Seat
from draftset.generation.oversight import Oversight
from draftset.generation.progress import Progress
from draftset.generation.retries import Tries
from draftset.ledger.ledger import Ledger, by_sample
from draftset.ledger.lookup import UNFIT
from draftset.ledger.redo import Redo, is_cut_by_the_server
from draftset.ledger.walk import Walk
from draftset.records import Attempt
from draftset.store.attempts import AttemptHead, IndexedAttempt, PackedAttempt, pack
from draftset.store.beginnings import Beginning
from draftset.store.disowned import Period, parts

logger = logging.getLogger(__name__)

_READ_AHEAD = 256
_FORESEEN = 32  # conversations at a time; nothing else runs while their prompts are rendered


class Tripped(DraftsetError):
    """A dataset is all but certain to fail a gate."""


class Round(NamedTuple):
    """The calls that one run draws for a dataset. Each round is named by when it began."""

    began: float
    interrupted: float | None  # the round before, if that did not finish
    outlook: Outlook
    refreshes_wait: bool  # until the missing and the unfinished calls have begun
    is_foreseen: bool  # whether stored replies told the plan how many it will take


class _Missing(NamedTuple):
    samples: list["_Sample"]  # of one conversation
    tokens_ahead: int  # supervised and stored, of the conversations before it in the order
    # By variant, the sound replies of the interrupted round since the last that were missing.
    passed_over: Counter[str]
    place: int  # of the conversation in the order


@dataclass
class _Sample:
    """One of a conversation, while its walks run side by side."""

    name: tuple[str, int]
    walks: list[Walk]  # those with a missing call
    stored_tokens: int  # supervised, of the others
    left: int
    begun: Begun = field(init=False)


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
        self._beginnings = ledger.store.beginnings.by_key
        self._limits = limits_of(ledger.gates)
        self._tripwire = Tripwires(self._limits, ledger.settings.samples, round.outlook)
        self._tries: FailedTries | None = FailedTries()  # until it has warned
        self._last_made: dict[tuple[str, bool], float] = {}  # by server, and for rejects alone
        self._reported: set[tuple[str, str]] = set()  # rejects, by server and conversation

    async def run(self, redo: Redo) -> None:
        """Run again with `settled_since`, it makes up for the replies that were disowned."""
        ledger, progress = self._ledger, self._progress
        self._redo, self._is_making_up = redo, redo.settled_since < math.inf
        longest = max(each.sampling.max_tokens for each in ledger.variants)
        self._budget = Budget(ledger.budget, longest, self._clock)
        self._went_first: dict[tuple[str, int], int] = {}  # samples, with the tokens that stayed
        self.has_gaps = False
        try:
            async with asyncio.TaskGroup() as self._conversations:
                if self._round.refreshes_wait:
                    await self._begin_all(replace(redo, refreshes=False))
                await self._begin_all(redo)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            progress.in_flight = 0
        progress.total = progress.done

    def notice(self, disowned: Period) -> None:
        last = self._last_made.pop((disowned.server, disowned.rejects_only), -math.inf)
        self.has_gaps |= last >= disowned.since

    async def _begin_all(self, redo: Redo) -> None:
        async for missing in _read_ahead(self._missing(redo), self._foresee):
            if not await self._budget.has_room(missing.tokens_ahead):
                break
            if redo.refreshes and not missing.samples[0].walks[0].is_refresh:
                self._revise_total(missing)
            if missing.passed_over:
                self._tripwire.pass_over(missing.passed_over)
            self._tripwire.expect_together(sum(len(each.walks) for each in missing.samples))
            for sample in missing.samples:
                if not redo.refreshes:
                    self._went_first[sample.name] = sample.stored_tokens
                await self._begin(sample, may_wait=redo.refreshes)

    def _foresee(self, upcoming: list[_Missing]) -> None:
        """A conversation's samples all begin with the same call."""
        walks = (missing.samples[-1].walks[0] for missing in upcoming)
        first_turns = (walk for walk in walks if walk.turns.turn == 0 and not walk.begun)
        if engine := next((each.engine for each in self._fleet.present), None):
            engine.foresee(walk.call(None, self._family) for walk in first_turns)

    def _revise_total(self, upcoming: _Missing) -> None:
        """A plan can only guess how many conversations fill a budget."""
        if (wanted := self._budget.conversations_to_begin(upcoming.tokens_ahead)) is not None:
            ledger, progress = self._ledger, self._progress
            last = min(ledger.selection.selected, ledger.pilot or ledger.selection.selected)
            in_the_source = (last - upcoming.place) * ledger.settings.samples
            total = progress.done + progress.in_flight + min(wanted, in_the_source)
            # The budget knows nothing of the stored conversations further on, and the plan does.
            progress.total = min(total, progress.total) if self._round.is_foreseen else total

    def _missing(self, redo: Redo) -> Iterator[_Missing]:
        tokens, passed = 0, Counter[str]()
        for place, walks in enumerate(self._ledger.walks(redo)):
            samples, later = [], 0
            for sample in by_sample(walks):
                name = sample[0].conversation.digest, sample[0].sample
                if name in self._went_first:
                    later += self._went_first[name]
                    continue
                later += (stays := sum(w.supervised_tokens for w in sample if not w.missing_key))
                if missing := [walk for walk in sample if walk.missing_key]:
                    samples.append(_Sample(name, missing, stays, len(missing)))
            if interrupted := self._round.interrupted:
                steps = (step for walk in walks for step in walk.steps)
                sound = sum(s.newest.round == interrupted and not s.newest_reason for s in steps)
                passed[walks[0].variant.name] += sound
            if samples:
                yield _Missing(samples, tokens, passed, place)
                passed = Counter()
            tokens += later

    async def _begin(self, sample: _Sample, *, may_wait: bool) -> None:
        progress, is_refresh = self._progress, any(walk.is_refresh for walk in sample.walks)
        if self._is_making_up and progress.done:  # it was counted as done
            progress.done -= 1
            progress.refreshed -= is_refresh and progress.refreshed > 0
        begun = progress.done + progress.in_flight
        progress.total = max(progress.total, begun + 1)
        # The dataset that is furthest behind goes first, so all advance in proportion. A refresh
        # waits for the missing calls of all.
        priority = begun / progress.total + (is_refresh and may_wait)
        for walk in sample.walks:
            seat = Seat(self._fleet, is_making_up=self._is_making_up)
            try:
                await seat.take(priority)
                task = self._conversations.create_task(self._converse(walk, seat))
            except BaseException:
                seat.leave()
                raise
            task.add_done_callback(partial(self._end, sample, seat))
            if walk is sample.walks[0]:
                progress.in_flight += 1
                sample.begun = self._budget.begin(sum(w.most_calls_left for w in sample.walks))

    def _end(self, sample: _Sample, seat: Seat, task: asyncio.Task[None]) -> None:
        seat.leave()
        sample.left -= not task.cancelled()
        if not sample.left:
            self._progress.in_flight -= 1
            self._progress.done += 1
            self._progress.refreshed += any(walk.is_refresh for walk in sample.walks)
            self._budget.end(sample.begun, sum(w.supervised_tokens for w in sample.walks))

    async def _converse(self, walk: Walk, seat: Seat) -> None:
        ledger, previous = self._ledger, None
        drawn: float | None = None  # the round of the first call that was begun or tried before
        while walk.missing_key:
            if isinstance(parent := walk.parent, IndexedAttempt):  # from an earlier run
                previous = await asyncio.to_thread(ledger.store.attempt, parent)
            elif parent is None:
                previous = None
            if isinstance(walk.begun, Beginning):
                drawn = walk.begun.origin.round
            elif walk.retried:
                drawn = walk.retried.round
            # Such calls are the long and the hard ones, and so are the turns after them.
            places = self._tripwire.send(walk.variant.name, is_retry=drawn is not None)
            round = self._round.began if drawn is None else drawn
            tries = Tries(walk.missing_key, round, seat, self._oversight, self._beginnings)
            attempt, packed = await self._attempt(walk, previous, tries, walk.begun)
            if tries.reused_tokens and self._doubts_the_beginning(walk, packed, tries):
                tries = tries.anew(after_an_error=packed.verdict == "error")
                attempt, packed = await self._attempt(walk, previous, tries, None)
            self._count(packed, tries, places)
            walk.answer(packed)
            previous = attempt

    def _doubts_the_beginning(self, walk: Walk, ended: AttemptHead, tries: Tries) -> bool:
        if self._redo.rejects:  # a rerun follows a repair, which came too late for the first part
            return bool(ended.verdict)
        has_failed_before = walk.retried is not None and walk.retried.finish_reason == "error"
        return has_failed_before and ended.finish_reason == "error" and not tries.has_grown

    async def _attempt(
        self,
        walk: Walk,
        previous: Attempt | None,
        tries: Tries,
        begun: Beginning | AttemptHead | None,
    ) -> tuple[Attempt, PackedAttempt]:
        ledger, context_limit = self._ledger, 0
        if isinstance(begun, AttemptHead):
            context_limit = is_cut_by_the_server(begun) and (begun.context_limit or 1)
            cut = await asyncio.to_thread(ledger.store.attempt, cast(IndexedAttempt, begun))
            begun = Beginning(cut.reply.prompt_ids, cut.reply.output_ids, cut.origin, cut.created)
        call = walk.call(previous, self._family)
        started = self._clock.now()
        reply = await tries.answer(call, begun, context_limit)
        now, tokens = self._clock.now(), len(reply.output_ids)
        attempt = Attempt(
            key=walk.missing_key,
            dataset=ledger.name,
            sample_id=walk.conversation.sample_id,
            sample=walk.sample,
            turn=walk.turns.turn,
            call=call,
            reply=reply,
            created=now,
            # As if all of it had been made now, since speeds are read from this.
            seconds=(now - started) * max(1, tokens / max(1, tokens - tries.reused_tokens)),
            extends=previous is not None and reply.extends(previous.reply),
            origin=tries.origin,
            variant=walk.variant.name,
        )
        self._save(packed := pack(attempt, ledger.rules))
        if reply.finish_reason != "error":
            self._beginnings.pop(attempt.key, None)
        return attempt, packed

    def _count(self, attempt: PackedAttempt, tries: Tries, places: Places) -> None:
        reason, progress, server = self._ledger.reason(attempt), self._progress, tries.server
        for moment, name in parts(attempt, attempt.created):
            for kind in {(name, False), (name, bool(reason))}:
                self._last_made[kind] = max(moment, self._last_made.get(kind, moment))
        if reason in UNFIT:
            return
        progress.replies += 1
        progress.rejected += bool(reason)
        progress.tokens += max(0, attempt.output_tokens - tries.reused_tokens)
        server.supervised_tokens += 0 if reason else attempt.output_tokens
        self._mind_failed_tries(attempt)
        if reason:
            # The samples of one hard prompt say no more about a server than one of them does.
            report, limit = (server.name, attempt.sample_id), self._limits.get(reason, 1)
            # What an earlier run left unfinished is often a loop, whoever goes on with it.
            if limit < 1 and report not in self._reported and not tries.reused_tokens:
                self._reported.add(report)
                self._oversight.saw_reject(server, tries.place, reason, limit)
            if self._oversight.excuses(server):
                return
        if attempt.begun_on and self._oversight.disowns(attempt, attempt.created, bool(reason)):
            self.has_gaps = True
            return
        if self._is_making_up:
            return
        self._tripwire.excuse(self._fleet.blamed)
        unsent = progress.total - progress.done - progress.in_flight
        symptom = self._tripwire.record(reason, places, server.name, unsent)
        if symptom and not (self._oversight.standouts.suspects(reason) or _is_being_stopped()):
            progress.tripped = True
            raise Tripped(symptom)

    def _mind_failed_tries(self, attempt: PackedAttempt) -> None:
        if self._tries and attempt.lost_seconds:
            self._tries.add(attempt)
            calls = self._progress.replies + self._progress.in_flight
            if bias := describe_bias(self._ledger.name, self._tries.cut_off, calls):
                logger.warning("%s", bias)
                self._tries = None


def _is_being_stopped() -> bool:
    """A reply that is in hand at a stop is still stored, and must not turn the stop into a trip."""
    return bool((task := asyncio.current_task()) and task.cancelling())


async def _read_ahead(
    items: Iterator[_Missing], foresee: Callable[[list[_Missing]], None]
) -> AsyncIterator[_Missing]:
    """In a thread, because passing over a million stored conversations takes a while."""

    def start() -> asyncio.Future[list[_Missing]]:
        return asyncio.ensure_future(asyncio.to_thread(lambda: list(islice(items, _READ_AHEAD))))

    upcoming = start()
    while chunk := await upcoming:
        upcoming = start()
        for place, item in enumerate(chunk):
            if place % _FORESEEN == 0:
                foresee(chunk[place : place + _FORESEEN])
            yield item
