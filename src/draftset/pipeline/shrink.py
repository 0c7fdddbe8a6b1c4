"""Noticing that a release would be much smaller than the one before it.

A source that lost rows with signs of damage fails the run. Any other large drop is a warning, and
holds the earlier release back from pruning. It fails only beyond `gates.shrink`, and not even then
if a lower `limit`, `--partial` or `--allow-shrink` asks for it.
"""

import logging
import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from draftset.errors import DraftsetError
from draftset.gates.account import Account
from draftset.pipeline.order import Order
from draftset.prompts.selection import Selection
from draftset.prompts.survey import Survey, describe_unlisted, signs_of_damage
from draftset.recipe.recipe import Recipe
from draftset.release.baselines import (
    HOLD_SECONDS,
    LARGE_DROP,
    Baseline,
    Baselines,
    Hold,
    Size,
    shrank,
)
from draftset.store.store import Store
from draftset.wording import counted

logger = logging.getLogger(__name__)

_CAPS = {"limit", "token_budget", "samples", "max_turns"}
_MOST_LINES = 5


@dataclass(frozen=True)
class Drop:
    text: str
    failure: str = ""  # the same with the way out, if the dataset may not be published
    is_settled: bool = True  # the smaller size is the one that later runs are compared with


class Shrinkage:
    """One run against the baselines as they were when it read its sources: a release made beside
    it since may have seen a longer log."""

    def __init__(self, recipe: Recipe, order: Order, store: Store, now: float) -> None:
        self.failures: dict[str, str] = {}  # of the shrink gate, by dataset
        self.is_news = False  # a drop was published that no earlier run has told of
        self._recipe, self._order, self._store, self._now = recipe, order, store, now
        self._all = Baselines.read(store)
        self._before = self._all.imported if order.files else self._all.generated
        self._surveys: dict[str, Survey] = {}
        self._drops: dict[str, Drop] = {}
        self._holds: dict[str, Hold] = {}

    def check_sources(self, surveys: dict[str, Survey], selections: dict[str, Selection]) -> None:
        """Before any server. Raises if nothing could be published."""
        self._surveys = surveys
        known = [name for name in surveys if name in self._before]
        self._drops = {name: drop for name in known if (drop := self._source_drop(name))}
        self._drops |= self._removals(selections)
        damaged = {name: damage for name in known if (damage := self._damage(name))}
        failures = {n: drop.failure for n, drop in self._drops.items() if drop.failure} | damaged
        can_publish_rest = (
            self._recipe.on_fail == "publish_rest"
            and not damaged  # the rest would replace the latest release and its exports
            and failures.keys() <= surveys.keys()
            and not failures.keys() >= set(self._order.only or surveys)
        )
        if self._order.pilot:
            lines = [f"The full run would fail: {each}" for each in failures.values()]
        elif failures and not can_publish_rest:
            raise DraftsetError("\n".join([*failures.values(), "The latest release stands."]))
        else:
            self.failures, lines = failures, list(failures.values())
        if lines := [*self._warnings(), *lines]:
            logger.warning("%s", "\n".join(lines))

    def check_before_removing(self) -> None:
        """Raises if replies may look unused only because a source is incomplete. With no release
        to compare it with, any sign of that counts."""
        doubts = list(self.failures.values())
        for survey in (each for name, each in self._surveys.items() if name not in self._before):
            torn = [f"{n} ends in the middle of a row." for n, f in survey.files.items() if f.torn]
            if signs := [*torn, *describe_unlisted(survey.unlisted)][:_MOST_LINES]:
                doubts.append("\n  ".join([*signs, "Restore it, or publish a release first."]))
        if doubts:
            raise DraftsetError("\n".join([*doubts, "No reply was removed."]))

    def check_rows(self, accounts: dict[str, Account]) -> dict[str, Account]:
        """The accounts, with a failure in those that fail the shrink gate."""
        checked = dict(accounts)
        for name, account in accounts.items():
            is_open = name in self._before and not (account.failure or name in self.failures)
            drop = self._rows_drop(name, account) if is_open and account.rows else None
            if drop and (name not in self._drops or drop.failure):
                self._drops[name] = drop
            if failure := self.failures.get(name) or (drop and drop.failure):
                both = f"{failure}\n{account.failure}".strip()
                checked[name] = account.model_copy(update={"failure": both, "rows_pass": False})
        return checked

    def record(self, release: str, published: dict[str, Account], older: list[str]) -> set[str]:
        """Makes the new latest release the baseline. Returns the releases that pruning spares."""
        after = {n: self._published(n, each, release, older) for n, each in published.items()}
        for name in self._before:
            if name not in published and (baseline := self._absent(name, older)):
                after[name] = baseline
        self._holds = {name: each.hold for name, each in after.items() if each.hold}
        self.is_news = any(
            not drop.failure and (drop.is_settled or not self._before[name].hold)
            for name, drop in self._drops.items()
        )
        kind = "imported" if self._order.files else "generated"
        self._all.model_copy(update={kind: after}).write(self._store)
        spared = {hold.release for hold in self._holds.values()}
        if self._order.files:  # an import's release is no substitute for a run's
            others = self._all.generated.values()
            spared |= {each.release for each in others if not each.absent_since}
            spared |= {each.hold.release for each in others if each.hold}
        return spared

    def describe(self) -> list[str]:
        """For the summary of a run that published."""
        lines = self._warnings()
        if self._recipe.output.keep_releases:
            lines += [
                f"Release {hold.release} has more of {name}, so it is not pruned before "
                f"{datetime.fromtimestamp(hold.until, UTC):%Y-%m-%d}."
                for name, hold in self._holds.items()
            ]
        return lines

    def _warnings(self) -> list[str]:
        lines = [
            f"{line} Any files in it are left out of {name}."
            for name, survey in self._surveys.items()
            for line in describe_unlisted(survey.unlisted)[:_MOST_LINES]
        ]
        lines += [drop.text for drop in self._drops.values() if not drop.failure]
        return [f"Warning: {line}" for line in lines]

    def _damage(self, name: str) -> str:
        if self._order.allow_shrink:
            return ""
        before, now = self._before[name].survey, self._surveys[name]
        signs = signs_of_damage(before, now, shrank(before.conversations, now.conversations))
        if not signs:
            return ""
        if len(signs) > _MOST_LINES:
            signs[_MOST_LINES:] = [f"And {len(signs) - _MOST_LINES:,} more like these."]
        heading = (
            f"The source of {name} looks damaged: it has "
            f"{counted(now.conversations, 'conversation')}, and had {before.conversations:,}."
        )
        advice = f"Restore it and run again. If it is meant to be so, {self._way_out}"
        return "\n  ".join([heading, *signs, advice])

    def _source_drop(self, name: str) -> Drop | None:
        before, now = self._before[name], self._surveys[name]
        most = before.peak.conversations
        if narrowed := self._narrowed(name):
            text = f"{name} shrank from {most:,} to {counted(now.conversations, 'conversation')}"
            cause = f"The recipe narrowed {narrowed}."
            return self._drop(name, most, now.conversations, text, cause, is_asked_for=True)
        text = (
            f"The source of {name} shrank from {most:,} to "
            f"{counted(now.conversations, 'conversation')}"
        )
        gone = [file for file in before.survey.files if file not in now.files]
        if gone and len(gone) < len(before.survey.files):
            cause = f"It no longer has {gone[0]}"
            cause += f" or {counted(len(gone) - 1, 'other file')}." if gone[1:] else "."
        else:
            cause = f"It is read from {now.source}."
        return self._drop(name, most, now.conversations, text, cause)

    def _rows_drop(self, name: str, account: Account) -> Drop | None:
        before, caps = self._before[name], self._caps(name)
        most = before.peak.rows
        text = f"{name} shrank from {most:,} to {counted(account.rows, 'row')}"
        lowered = [
            f"`{key}`"
            for key, cap in caps.items()
            if (cap or math.inf) < ((before.caps or caps).get(key) or math.inf)
        ]
        if self._fills_its_share(name, account):
            return None
        if lowered:
            cause = f"The recipe lowered {' and '.join(lowered)}."
        elif narrowed := self._narrowed(name):
            cause = f"The recipe narrowed {narrowed}."
        elif not account.complete:
            cause = "Some replies are still to be made."
            drop = self._drop(name, most, account.rows, text, cause, is_asked_for=True)
            return drop and replace(drop, is_settled=False)
        elif "over_budget" in account.skipped:
            cause = "Fewer rows fill its `token_budget`."
        elif before.caps is None and "over_limit" in account.skipped:
            cause = "They fill its `limit`."
        else:
            fates = [f"{why} {n:,}" for why, n in (account.skipped | account.rejected).items()]
            cause = f"Of {account.read:,} read: {', '.join([f'kept {account.kept:,}', *fates])}."
            return self._drop(name, most, account.rows, text, cause)
        return self._drop(name, most, account.rows, text, cause, is_asked_for=True)

    def _narrowed(self, name: str) -> str:
        if self._recipe.datasets[name].keep_rotated:  # it also loses every file that is gone
            return ""
        keys = self._surveys[name].narrowed_since(self._before[name].survey)
        return " and ".join(f"`{key}`" for key in keys)

    def _fills_its_share(self, name: str, account: Account) -> bool:
        """Of a budget that was not lowered. The release is then as large as ever, in the tokens
        that the recipe measures it by, whatever became of this dataset's share or its rows."""
        total, latest = self._recipe.token_budget, self._before.values()
        if not total or account.replies.supervised_tokens < self._recipe.budgets[name]:
            return False
        budgets = [(e.caps or {}).get("token_budget") for e in latest if not e.absent_since]
        # Each of them was rounded.
        return sum((budget or math.inf) - 1 for budget in budgets) <= total

    def _removals(self, selections: dict[str, Selection]) -> dict[str, Drop]:
        """None where new datasets make up for them, as when one is renamed."""
        latest = {n: each.selected for n, each in self._before.items() if not each.absent_since}
        removed = {name: count for name, count in latest.items() if name not in selections}
        added = sum(each.selected for name, each in selections.items() if name not in latest)
        cause = f"New datasets bring {added:,}." if added else ""
        drops = {}
        for name, count in removed.items():
            text = f"{name} is no longer a dataset, and had {counted(count, 'conversation')}"
            if drop := self._drop(name, sum(removed.values()), added, text, cause):
                drops[name] = drop
        return drops

    def _drop(
        self, name: str, before: int, now: int, text: str, cause: str, *, is_asked_for: bool = False
    ) -> Drop | None:
        recipe = self._recipe
        limit = (recipe.gates_of(name) if name in recipe.datasets else recipe.gates).shrink
        if not shrank(before, now, LARGE_DROP if limit is None else min(limit, LARGE_DROP)):
            return None
        if limit is None or is_asked_for or self._order.allow_shrink:
            limit = 1
        text = f"{text} ({now / before - 1:.0%})."
        failure = ""
        if shrank(before, now, limit):
            heading = f"{text} `gates.shrink` allows {limit * 100:g}%."
            advice = f"Restore what is missing and run again. If it is meant, {self._way_out}"
            failure = "\n  ".join(filter(None, [heading, cause, advice]))
        # A drop within the gate is not settled, so that several of them add up to a failure.
        return Drop(f"{text} {cause}".strip(), failure, is_settled=limit == 1)

    @property
    def _way_out(self) -> str:
        if self._order.action == "generate":
            return f"run once:  {self._order.command} --allow-shrink"
        if self._order.action == "compact":
            return "run the recipe once with --allow-shrink."
        return f"add --allow-shrink to `draftset {self._order.action}`."

    def _caps(self, name: str) -> dict[str, int | None]:
        return self._recipe.settings_of(name).model_dump(include=_CAPS)

    def _published(self, name: str, account: Account, release: str, older: list[str]) -> Baseline:
        survey, caps, drop = self._surveys[name], self._caps(name), self._drops.get(name)
        peak = size = Size(conversations=survey.conversations, rows=account.rows)
        hold = None
        if before := self._before.get(name):
            hold = before.hold_after(size, bool(drop), older, self._now)
            if not ((drop and drop.is_settled) or self._narrowed(name)):
                peak = Size(
                    conversations=max(size.conversations, before.peak.conversations),
                    rows=max(size.rows, before.peak.rows) if caps == before.caps else size.rows,
                )
        return Baseline(
            release=release,
            selected=account.selected,
            survey=survey,
            peak=peak,
            caps=caps,
            hold=hold,
        )

    def _absent(self, name: str, older: list[str]) -> Baseline | None:
        """It is remembered for a while, so that a run without it is no way round the checks."""
        before, is_left_out = self._before[name], name in self._surveys
        since = before.absent_since or self._now
        if not is_left_out and self._now >= since + HOLD_SECONDS:
            return None
        hold = before.hold_after(None, is_left_out or name in self._drops, older, self._now)
        return before.model_copy(update={"hold": hold, "absent_since": since})
