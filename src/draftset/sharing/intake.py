"""Copying chosen replies into this output's store, a segment at a time.

A segment appears whole, and the next merge chooses again from what is stored. So a kill at any
point loses nothing and doubles nothing.
"""

from collections.abc import Iterator
from dataclasses import replace as replaced
from itertools import chain

from msgspec.structs import asdict, replace

from draftset.digest import digest
from draftset.ledger.lookup import is_disowned, is_open
from draftset.pipeline.run import Run
from draftset.records import Origin
from draftset.sharing.choice import Choice
from draftset.sharing.same_model import Match
from draftset.store.attempts import AttemptHead, Marks, PackedAttempt, pack, unpack
from draftset.store.disowned import parts
from draftset.store.segments import new_name

_SEGMENT_TOKENS = 16_000_000
_MOMENT = 0.001  # seconds


class Intake:
    def __init__(self, run: Run, choice: Choice, match: Match) -> None:
        self.taken: Marks = Marks()
        self.tokens = 0
        self.rejects = 0
        self._run, self._store = run, run.store
        self._choice, self._offer = choice, choice.offer
        self._match = match
        self._is_renamed = match.model.id != run.stored_model.id
        self._digests = {"": ""}  # ours by the other's, where keys are renamed
        self._index, self._disowned = run.store.index(run.rules), run.store.disowned()
        self._now = run.clock.now()
        # Both outputs may know a server as 127.0.0.1, and each disowns only its own.
        self._suffix = f" (merged {digest(self._offer.store.output.url)[:8]})"

    def take_replies(self) -> None:
        arrivals = self._arrivals()
        for first in arrivals:
            self._run.lease.check()
            segment = _a_segment(chain([first], arrivals))
            self._store.segments.write(f"{new_name()}.parquet", segment)

    def take_beginnings(self) -> int:
        """After the replies. Where both have begun one, ours stays."""
        offer, ours, count = self._offer, self._store.beginnings, 0
        index = self._store.index(self._run.rules)
        ours.keep_only(lambda key, begun: is_open(key, begun, index, self._disowned))
        for their_key, begun in offer.beginnings.items():
            key = self._key(their_key)
            if not key or key in ours.by_key:
                continue
            goes_on = all(
                each.finish_reason == "error"
                or (each.finish_reason == "length" and each.created <= begun.updated)
                for each in index.attempts(key)
            )
            if goes_on and is_open(their_key, begun, offer.index, offer.disowned):
                updated = self._moment(key, begun.updated)
                origin = self._origin(begun.origin, begun.updated, updated)
                ours.by_key[key] = replaced(begun, origin=origin, updated=updated)
                count += 1
        if count:
            self._run.lease.check()
            ours.save(whole=True)
        return count

    def take_disowned_periods(self) -> None:
        """A live run may disown a reply after it was taken, and the next merge then does too."""
        periods = [
            each.model_copy(update={"server": self._server(each.server)})
            for each in self._offer.store.disowned().periods
        ]
        if not set(periods) <= set(self._store.disowned().periods):
            self._store.disown(periods)

    def _arrivals(self) -> Iterator[PackedAttempt]:
        """A renamed turn that lies before the one that it follows waits for the next sweep."""
        wanted = self._choice.wanted
        while wanted:
            waiting = Marks()
            for packed in self._offer.read(wanted):
                if not (key := self._key(packed.key)):
                    waiting.add_attempt(packed)
                elif arrival := self._arrival(packed, key):
                    self.taken.add_attempt(arrival)
                    self.tokens += arrival.output_tokens
                    self.rejects += bool(arrival.verdict)
                    yield arrival
            wanted = waiting if len(waiting) < len(wanted) else Marks()

    def _key(self, theirs: str) -> str:
        """Empty if it cannot be told."""
        if not self._is_renamed:
            return theirs
        place = self._choice.places.get(theirs)
        if place is None or place.follows not in self._digests:
            return ""
        keys, conversation, sample, turn, follows = place
        return keys.key(conversation, sample, turn, self._digests[follows])

    def _arrival(self, theirs: PackedAttempt, key: str) -> PackedAttempt | None:
        packed = theirs
        if self._is_renamed:
            packed = pack(replace(unpack(theirs), key=key), self._run.rules)
            self._digests[theirs.digest] = packed.digest
        known = self._index.attempts(key)
        if any(self._is_disowned(each) and each.created == packed.created for each in known):
            return None  # it came from here
        if known and known[-1].digest == packed.digest and not self._is_disowned(known[-1]):
            return None
        created = self._moment(key, packed.created)
        origin = self._origin(packed, packed.created, created)
        # It took no time here, so no estimate of our servers' speed rests on it.
        return replace(packed, created=created, seconds=0.0, **asdict(origin))

    def _is_disowned(self, attempt: AttemptHead) -> bool:
        return is_disowned(attempt, attempt.verdict, self._disowned)

    def _moment(self, key: str, theirs: float) -> float:
        """The newest attempt of a call counts, whatever the other machine's clock said."""
        ours = [each.created for each in self._index.attempts(key)]
        if begun := self._store.beginnings.by_key.get(key):
            ours.append(begun.updated)
        return max([min(theirs, self._now), *(moment + _MOMENT for moment in ours)])

    def _origin(self, origin: AttemptHead | Origin, ended: float, ends_here: float) -> Origin:
        """One whose time is moved keeps the true one as a part, for a period to be held against."""
        earlier = parts(origin, ended)[: -1 if ended == ends_here else None]
        name = origin.identity
        return Origin(
            server=self._server(origin.server),
            identity=self._match.names.get(name, name and name + self._suffix),
            round=min(origin.round, self._now),
            failed_tries=origin.failed_tries,
            lost_seconds=origin.lost_seconds,
            draft=origin.draft,
            begun_on="\n".join(f"{moment!r} {self._server(each)}" for moment, each in earlier),
        )

    def _server(self, name: str) -> str:
        return name and name + self._suffix


def _a_segment(attempts: Iterator[PackedAttempt]) -> Iterator[PackedAttempt]:
    tokens = 0
    for each in attempts:
        yield each
        if (tokens := tokens + each.prompt_tokens + each.output_tokens) >= _SEGMENT_TOKENS:
            return
