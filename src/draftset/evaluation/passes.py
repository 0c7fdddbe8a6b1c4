"""The two passes: every prompt on every server, and a few of them one at a time."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from draftset.clock import Clock
from draftset.evaluation.prompts import Released, Talk, rank
from draftset.evaluation.slices import Slice, slices_of
from draftset.evaluation.target import Answer, Request, Target
from draftset.families.family import Family
from draftset.families.tokenizer import TemplateError
from draftset.ledger.turns import with_instruction
from draftset.records import Attempt, Reply
from draftset.servers.engine import Fault

_TIMED_REQUESTS = 8
_TIMED_TOKENS = 512
_TIMED_SECONDS = 20  # for each server
_NO_COUNTS = "the reply came without a count of its steps"


class Measured(NamedTuple):
    """A request that every server answered soundly. The lists are by server."""

    conversation: str
    slices: list[Slice]
    tokens: list[int]
    steps: list[int]


@dataclass
class Tally:
    """One server's replies that do not count, and those that `max_tokens` cut."""

    left_out: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    cut: int = 0


class Passes:
    def __init__(self, targets: list[Target], family: Family, clock: Clock) -> None:
        self.sent = self.jobs_done = 0
        self.measured: list[Measured] = []
        self.tallies = [Tally() for _ in targets]
        self._targets = targets
        self._family = family
        self._clock = clock
        self._to_time: dict[int, Request] = {}

    @property
    def _has_lost_a_server(self) -> bool:
        return any(each.is_gone for each in self._targets)

    async def measure(self, jobs: list[Released | Talk], width: int, seed: int) -> None:
        """In a shuffled order, so that what is measured before a server goes away is a sample."""
        waiting = enumerate(sorted(jobs, key=lambda job: rank(job.conversation, seed)))

        async def work() -> None:
            for place, job in waiting:
                if self._has_lost_a_server:
                    return
                if isinstance(job, Released):
                    request = Request(job.sampling.call([], []), job.prompt_ids)
                    self._count(place, job, job.slices, request, await self._ask(request))
                else:
                    await self._talk(place, job)
                self.jobs_done += 1

        async with asyncio.TaskGroup() as workers:
            for _ in range(width):
                workers.create_task(work())

    async def time(self) -> list[float | None]:
        """Tokens a second, by server. They take turns, in case they share a machine."""
        rounds: list[list[Answer]] = []
        until = self._clock.monotonic() + _TIMED_SECONDS * len(self._targets)
        for _, (call, prompt_ids) in sorted(self._to_time.items()):
            if self._has_lost_a_server or self._clock.monotonic() > until:
                break
            call = replace(call, max_tokens=min(call.max_tokens, _TIMED_TOKENS))
            answers = [
                await e.ask(Request(call, prompt_ids), _TIMED_SECONDS) for e in self._targets
            ]
            if not any(answer.reason for answer in answers):
                rounds.append(answers)
        speeds: list[float | None] = [
            sum(len(each.reply.output_ids) for each in own) / sum(each.seconds for each in own)
            for own in zip(*rounds, strict=True)
        ]
        return speeds or [None] * len(self._targets)

    async def _talk(self, place: int, talk: Talk) -> None:
        """Every server gets the same history. They take turns at supplying it."""
        previous: Attempt | None = None
        leader = place % len(self._targets)
        while True:
            messages = talk.turns.messages(previous, self._family)
            if talk.sampling.instruction and previous is None:
                messages = with_instruction(messages, talk.sampling.instruction)
            call = talk.sampling.call(messages, talk.tools)
            try:
                request = await self._targets[leader].request_for(call)
            except (TemplateError, Fault, TimeoutError) as error:
                is_template = isinstance(error, TemplateError)
                reply = Reply.failed("error", str(error) or "the prompt was not made in time")
                failure = Answer(reply, "template_error" if is_template else "failed")
                self._tally([failure] * len(self._targets))
                return
            answers = await self._ask(request)
            tokens = len(answers[0].reply.prompt_ids)
            slices = slices_of(
                talk.dataset, talk.variant, talk.category, call.thinking, tokens, talk.language
            )
            self._count(place, talk, slices, request, answers)
            reply, reason, _ = answers[leader]
            called = [each.name for each in reply.view.tool_calls]
            if reason or not talk.turns.advance(called, reply.finish_reason == "length"):
                return
            previous = Attempt("", talk.dataset, "", 0, talk.turns.turn, call, reply, 0)

    async def _ask(self, request: Request) -> list[Answer]:
        return [
            each
            if each.reason or each.reply.verify_steps
            else Answer(Reply.failed("error", _NO_COUNTS), "failed")
            for each in await asyncio.gather(*(target.ask(request) for target in self._targets))
        ]

    def _count(
        self,
        place: int,
        job: Released | Talk,
        slices: list[Slice],
        request: Request,
        answers: list[Answer],
    ) -> None:
        self._tally(answers)
        if any(answer.reason for answer in answers):
            return
        tokens = [len(answer.reply.output_ids) for answer in answers]
        steps = [answer.reply.verify_steps for answer in answers]
        self.measured.append(Measured(job.conversation, slices, tokens, steps))
        self._to_time.setdefault(place, request)
        if len(self._to_time) > _TIMED_REQUESTS:
            del self._to_time[max(self._to_time)]

    def _tally(self, answers: list[Answer]) -> None:
        self.sent += 1
        for tally, (reply, reason, _) in zip(self.tallies, answers, strict=True):
            if not reason:
                tally.cut += reply.finish_reason == "length"
                continue
            tally.left_out[reason] += 1
            if reason == "failed":
                tally.errors[reply.error] += 1
