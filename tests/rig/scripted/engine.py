"""One request's way through the rules, the limits and the slots, and the record kept of it."""

import collections
import dataclasses
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from tests.rig.scripted import limits, model
from tests.rig.scripted.prompts import Prompt, Refusal
from tests.rig.scripted.settings import PROBE_QUESTION, Rule
from tests.rig.scripted.slots import Job, Slots

REPLIES = ("stop", "length")
EARLY_ABORT_SECONDS = 30  # how long 1.0.1 holds an abort for a request that it has not seen


@dataclass(frozen=True)
class Ask:
    endpoint: str
    rid: str
    prompt: Prompt
    params: dict
    max_tokens: int | None
    seed: int | None
    interval: int = 1
    tell: Callable | None = None  # a stream's: it is given a Result that has no finish yet


@dataclass(frozen=True)
class Result:
    speech: model.Speech
    finish: str | None  # stop, length, nan, abort, or queued: aborted before it began
    rule: Rule
    said: int = 0  # of the speech's tokens, while it has no finish


class Engine:
    def __init__(self, settings):
        self.settings = settings
        self.rules = []
        self.slots = Slots(settings.slots)
        self._dice = random.Random(settings.seed)
        self._early_aborts = {}
        self.forget()

    def forget(self):
        self.records = []
        self.aborted = []
        self.slots.forget()

    def configure(self, **changes):
        self.settings = dataclasses.replace(self.settings, **changes)
        self.slots.size = self.settings.slots
        self.slots.admit()

    def abort(self, prefix):
        self.aborted.append(prefix)
        if not self.slots.abort(prefix) and not self.settings.old:
            self._early_aborts[prefix] = time.time() + EARLY_ABORT_SECONDS

    async def answer(self, ask):
        record = self._open_record(ask)
        outcome = "disconnect"  # unless the handler lives to say otherwise
        try:
            result = await self._answer(ask, record)
            outcome = "abort" if result.finish == "queued" else result.finish
            if result.rule.fault in ("reset", "half", "kill"):
                outcome = result.rule.fault
            record["output_tokens"] = len(result.speech.ids)
            if self.settings.record_ids:
                record["output_ids"] = result.speech.ids
            return result
        except Refusal as refusal:
            outcome = str(refusal.status)
            raise
        finally:
            record.update(outcome=outcome, ended=time.time())

    async def _answer(self, ask, record):
        settings, prompt = self.settings, ask.prompt
        room = limits.room(len(prompt.ids), ask.max_tokens, settings)
        if self._early_aborts.pop(ask.rid, 0) > time.time():
            return Result(model.NOTHING, "queued", Rule())
        rule = self._rule_for(record["user"])
        if rule.status:
            raise Refusal(rule.status, f"Scripted status {rule.status}.", rule.headers)
        if rule.fault == "kill":
            return Result(model.NOTHING, "abort", rule)

        asked = prompt if ask.endpoint.startswith("/v1/chat") else prompt.without_reply()
        record["begun_tokens"] = begun = len(prompt.ids) - len(asked.ids)
        whole = model.reply(asked, rule, settings, ask.seed)
        speech, finish = _ending(whole.after(begun), room, rule, settings)
        tokens, pace = len(speech.ids), settings.ms_per_token / 1000
        most = {"hang": 0, "stall": tokens // 2}.get(rule.fault, tokens)
        seconds = tokens * pace + rule.delay if most == tokens else math.inf
        job = Job(ask.rid, seconds, cache_tokens=len(prompt.ids) + tokens)

        async def stream():
            for said in range(1, most, ask.interval) if ask.tell else ():
                if not await job.reaches(rule.delay + said * pace):
                    return
                record["output_tokens"] = record["streamed_tokens"] = said
                await ask.tell(Result(speech, None, rule, said))

        try:
            if await self.slots.run(job, settings.max_queue, stream):
                return Result(speech, finish, rule)
        finally:
            record["started"] = job.started
            if job.started and pace:
                said = min(int((time.time() - job.started - rule.delay) / pace), most)
                record["output_tokens"] = max(record["output_tokens"], said)
        if job.started is None:
            return Result(model.NOTHING, "queued", rule)
        return Result(speech.cut(max(1, min(record["output_tokens"], tokens - 1))), "abort", rule)

    def _rule_for(self, user_text):
        for rule in self.rules:
            if rule.takes(user_text):
                return rule
        if PROBE_QUESTION not in user_text:
            roll = self._dice.random()
            for name, rate in self.settings.faults.items():
                if (roll := roll - rate) < 0:
                    return Rule(status=int(name)) if name.isdigit() else Rule(fault=name)
        return Rule()

    def _open_record(self, ask):
        user = ask.prompt.user
        record = {
            "endpoint": ask.endpoint,
            "rid": ask.rid,
            "params": ask.params,
            "user": user,
            "probe": PROBE_QUESTION in user,
            "prompt_ids": ask.prompt.ids if self.settings.record_ids else None,
            "output_ids": None,
            "begun_tokens": 0,
            "streamed_tokens": 0,
            "output_tokens": 0,
            "received": time.time(),
            "started": None,
            "ended": None,
            "outcome": None,
        }
        self.records.append(record)
        return record

    def stats(self):
        replies = [record for record in self.records if record["outcome"] in REPLIES]
        first = self.records[0]["received"] if self.records else 0
        last = max((record["ended"] for record in replies), default=first)
        busy, capacity = self.slots.busy_seconds, (last - first) * self.slots.size
        return {
            "requests": len(self.records),
            "replies": len(replies),
            "outcomes": collections.Counter(r["outcome"] for r in self.records if r["outcome"]),
            "aborted": self.aborted,
            "in_flight": self.slots.in_flight,
            "peak_in_flight": self.slots.peak_in_flight,
            "peak_waiting": self.slots.peak_waiting,
            "output_tokens": sum(record["output_tokens"] for record in replies),
            "made_tokens": sum(r["output_tokens"] for r in self.records if not r["probe"]),
            "first_request": first,
            "last_reply": last,
            "seconds": last - first,
            "busy_slot_seconds": busy,
            "share_in_use": busy / capacity if capacity else 0,
        }


def _ending(speech, room, rule, settings):
    if rule.fault in ("abort", "nan"):
        speech = speech.cut(min(room, len(speech.ids)) // 2)
        # On a NaN, SGLang writes the stop token over the bad one.
        return (speech + model.END, "nan") if rule.fault == "nan" else (speech, "abort")
    if rule.after_stop:
        speech += model.Speech.from_text(rule.after_stop)
    stops_at_the_limit = len(speech.ids) == room
    if len(speech.ids) > room or (stops_at_the_limit and settings.old):
        return speech.cut(room), "length"
    return speech, "stop"
