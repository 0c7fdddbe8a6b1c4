"""Which of another output's replies to take. No token is read here.

Turns depend on each other, so a conversation is taken whole, and only if it has got further there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from draftset.ledger.ledger import Ledger
from draftset.ledger.lookup import UNFIT, Lookup, is_disowned
from draftset.ledger.walk import Step, Walk
from draftset.recipe.model import ModelSettings
from draftset.sharing.offer import Offer
from draftset.store.attempts import AttemptHead, Marks
from draftset.store.disowned import Disowned
from draftset.store.index import Index
from draftset.store.keys import Keys


class Place(NamedTuple):
    """What a call's key here is made of."""

    keys: Keys
    conversation: str
    sample: int
    turn: int
    follows: str  # the digest that the reply before it has in the other output


@dataclass
class Choice:
    offer: Offer
    wanted: Marks = field(default_factory=Marks)
    places: dict[str, Place] = field(default_factory=dict)  # by the other's key, if ours differs
    own_stand: int = 0  # conversations that both have
    _decided: set[str] = field(default_factory=set)  # the other's keys

    def add_recipe(self, ledgers: Iterable[Ledger], model: ModelSettings) -> None:
        """`model` is the one in the other's keys. Past a budget, the replies may serve later."""
        offer = self.offer
        for ledger in ledgers:
            keeps_cut, lookups = ledger.gates.truncated is None, {}
            for each in ledger.variants:
                there = replace(each, keys=Keys(model, each.keys.sampling), stand_ins=None)
                lookups[each.name] = Lookup(offer.index, there, keeps_cut, offer.disowned, {})
            unbounded = ledger.settings.model_copy(update={"token_budget": None})
            for ours in chain.from_iterable(replace(ledger, settings=unbounded).walks()):
                lookup = lookups[ours.variant.name]
                theirs = Walk(ours.conversation, ours.sample, ours.turns.restarted(), lookup, None)
                self._add(ours, theirs, ledger)

    def add_the_rest(self, index: Index, disowned: Disowned) -> None:
        """Of prompts and samplings that the recipe lacks, each call that we have no answer to."""
        for key in self.offer.index.keys() - self._decided:
            offered = _counting(self.offer.index.attempts(key), self.offer.disowned)
            if not offered or _is_recorded(offered[-1]):
                continue
            if not _counting(index.attempts(key), disowned):
                sound = [each for each in offered if not each.verdict]
                self.wanted.add_attempt((sound or offered)[-1])

    def _add(self, ours: Walk, theirs: Walk, ledger: Ledger) -> None:
        versions = theirs, *theirs.older_versions()
        self._decided.update(step.key for version in versions for step in version.steps)
        ours, theirs = ours.standing(), theirs.standing()
        steps = _answered(theirs)
        if steps and not (_progress(theirs) > _progress(ours) and _is_fair(theirs, ours, ledger)):
            self.own_stand += 1
            return
        for step in steps:
            self.wanted.add_attempt(step.attempt)
        if theirs.variant.keys.settings != ours.variant.keys.settings:
            call, follows = (ours.variant.keys, ours.digest, ours.sample), ""
            for step in theirs.steps:
                self.places[step.key] = Place(*call, step.turn, follows)
                follows = step.attempt.digest
            if theirs.missing_key in self.offer.beginnings:
                self.places[theirs.missing_key] = Place(*call, theirs.turns.turn, follows)


def _counting(attempts: Iterable[AttemptHead], disowned: Disowned) -> list[AttemptHead]:
    answers = (each for each in attempts if each.finish_reason != "error")
    return [each for each in answers if not is_disowned(each, each.verdict, disowned)]


def _is_recorded(attempt: AttemptHead) -> bool:
    """Only these have a round and no server. They are other people's text, and cost nothing."""
    return bool(attempt.round) and not attempt.server


def _answered(walk: Walk) -> list[Step]:
    """Every run makes an error's call again. Other rejects are taken, so that gates count them."""
    return [step for step in walk.steps if step.attempt.finish_reason != "error"]


def _progress(walk: Walk) -> tuple[bool, int, bool, int]:
    steps = _answered(walk)
    has_ended = not walk.missing_key and len(steps) == len(walk.steps)
    cut = _cut_at(walk)
    is_whole = has_ended and not cut and steps[-1].reason in ("", *UNFIT)
    if is_whole and not steps[0].reason:  # of two whole ones, neither is the better for its length
        return True, 0, True, 0
    return False, sum(not step.reason for step in steps), has_ended, cut


def _cut_at(walk: Walk) -> int:
    last = walk.steps[-1].attempt if walk.steps else None
    return last.output_tokens if last and last.finish_reason == "length" and not last.verdict else 0


def _is_fair(theirs: Walk, ours: Walk, ledger: Ledger) -> bool:
    """Our cut or unfinished reply is known to be long. A shorter one in its place would bias the
    data short, so it is left for a run to finish."""
    begun = ledger.store.beginnings.by_key.get(ours.missing_key)
    tokens = begun.output_tokens if begun else _cut_at(ours)
    position = len(ours.steps) - (not begun)
    return not tokens or any(
        step.attempt.output_tokens > tokens for step in theirs.steps[position : position + 1]
    )
