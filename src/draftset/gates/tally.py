"""Counting a dataset's conversations and replies into its account."""

from bisect import bisect_left
from collections import Counter, defaultdict

import xxhash

from draftset.errors import DraftsetError
from draftset.gates.acceptance import AcceptanceTally
from draftset.gates.account import LENGTH_BINS, POSITIONS, Account, Gate, Replies, VariantAccount
from draftset.gates.failed_tries import FailedTries
from draftset.gates.limits import limits_of, most_in_a_round, passes
from draftset.ledger.ledger import Ledger
from draftset.ledger.lookup import UNFIT
from draftset.ledger.rows import rows_of
from draftset.ledger.walk import Step, Walk
from draftset.store.attempts import AttemptHead

_EXAMPLES = 3


class Tally:
    """`rejects` and `unfit` hold a few attempts, for whoever explains a failure."""

    @classmethod
    def of(cls, ledger: Ledger) -> "Tally":
        tally = cls(ledger)
        tally.variants = {name: cls(part) for name, part in ledger.parts.items()}
        for walks in ledger.walks():
            standing = [walk.standing() for walk in walks]
            tally._count_conversation(walks, standing)
            if name := walks[0].variant.name:
                tally.variants[name]._count_conversation(walks, standing)
        return tally

    def __init__(self, ledger: Ledger) -> None:
        self.rejects: dict[str, list[AttemptHead]] = defaultdict(list)
        self.unfit: dict[str, AttemptHead] = {}
        self.variants: dict[str, Tally] = {}
        self._ledger = ledger
        self.outcomes: Counter[str] = Counter()  # of conversations: kept, pending or a reason
        self._reasons: Counter[str] = Counter()  # of current attempts; "" is kept
        self._first_reasons: Counter[str] = Counter()
        self._refreshes: dict[float, Counter[str]] = defaultdict(Counter)  # rejected, by round
        self._rounds: dict[float, Counter[str]] = defaultdict(Counter)  # newest attempts' reasons
        self._identities: Counter[str] = Counter()
        self._tries = FailedTries()
        self._counts: Counter[str] = Counter()
        self._past: Counter[int] = Counter(dict.fromkeys(POSITIONS, 0))
        self._lengths = [0] * (len(LENGTH_BINS) + 1)
        self._reasoning_lengths = [0] * (len(LENGTH_BINS) + 1)
        self._reasoning_shares = [0] * 10
        self._drafted = AcceptanceTally()
        self._rows = xxhash.xxh3_128()

    def account(self) -> Account:
        """With no examples and no failure yet."""
        selection, outcomes = self._ledger.selection, self.outcomes
        passed_over = Counter({reason: outcomes[reason] for reason in UNFIT})
        if self._ledger.pilot or self._ledger.settings.token_budget:
            beyond = "pilot" if self._ledger.pilot else "over_budget"
            passed_over[beyond] = selection.selected - outcomes.total()
        not_rejected = {"kept", "pending", *UNFIT}
        variants = {name: each._as_part_of(self) for name, each in self.variants.items()}
        failed = {g.reason for each in variants.values() for g in each.gates if not g.passed}
        gates = [
            each.model_copy(update={"passed": False}) if each.reason in failed else each
            for each in self._gates()
        ]
        rows_pass = all(each._do_rows_pass() for each in (self, *self.variants.values()))
        account = Account(
            read=selection.read,
            skipped=dict(sorted((Counter(selection.skipped) + passed_over).items())),
            selected=selection.selected - passed_over.total(),
            kept=outcomes["kept"],
            rejected={r: n for r, n in sorted(outcomes.items()) if r not in not_rejected},
            pending=outcomes["pending"],
            replies=self._replies(),
            rows=self._counts["rows"],
            tokens=self._counts["tokens"],
            gates=gates,
            examples=[],
            failure="",
            rows_pass=self._counts["rows"] > 0 and rows_pass,
            source=selection.source,
            sampling=self._sampling(),
            rows_digest=self._rows.hexdigest(),
            variants=variants,
        )
        _check_sums(self._ledger.name, account)
        return account

    def _as_part_of(self, whole: "Tally") -> VariantAccount:
        return VariantAccount(
            share=self._ledger.variants[0].share,
            conversation_share=self.outcomes["kept"] / (whole.outcomes["kept"] or 1),
            token_share=self._counts["supervised"] / (whole._counts["supervised"] or 1),
            selected=sum(n for outcome, n in self.outcomes.items() if outcome not in UNFIT),
            kept=self.outcomes["kept"],
            rows=self._counts["rows"],
            replies=self._replies(),
            gates=self._gates(),
            sampling=self._sampling(),
        )

    def _sampling(self) -> dict[str, object]:
        sampling, keyed = self._ledger.sampling, self._ledger.keys.sampling
        if self._ledger.keys.are_given:  # what those were sampled with is not known
            return keyed
        return (
            keyed
            | sampling.values
            | {"thinking": sampling.thinking, "max_tokens": sampling.max_tokens}
        )

    def _count_conversation(self, walks: list[Walk], standing: list[Walk]) -> None:
        self.outcomes[outcome := _outcome(standing)] += 1
        self._counts["walks"] += len(walks)
        self._counts["siblings"] += len(walks) ** 2
        for walk, stands in zip(walks, standing, strict=True):
            self._count_walk(stands, is_skipped=outcome in UNFIT)
            for step in walk.steps:
                if step.reason not in UNFIT:
                    self._judge_newest(step, older_stands=stands is not walk or not step.reason)

    def _count_walk(self, walk: Walk, *, is_skipped: bool) -> None:
        self._counts["missing"] += bool(walk.missing_key)
        for step in walk.steps:
            if step.reason not in UNFIT:
                self._count_reply(step)
            else:
                self.unfit.setdefault(step.reason, step.attempt)
                self._counts[step.reason] += not is_skipped
        for row in rows_of(walk):
            self._counts["rows"] += 1
            self._counts["tokens"] += row.length
            names = row.id, row.last.digest, walk.conversation.sample_id
            self._rows.update(f"{' '.join(names)}\n{walk.variant.name}".encode())
            for position in POSITIONS:
                if row.length > position:
                    beyond = (end - max(start, position) for start, end in row.spans)
                    self._past[position] += sum(tokens for tokens in beyond if tokens > 0)

    def _count_reply(self, step: Step) -> None:
        attempt = step.attempt
        self._reasons[step.reason] += 1
        self._first_reasons[step.first_reason] += 1
        self._counts["truncated"] += attempt.finish_reason == "length"
        if step.reason:
            return
        self._identities[attempt.identity] += 1
        self._counts["inexact"] += not attempt.exact
        self._counts["supervised"] += attempt.output_tokens
        self._counts["reasoning"] += attempt.reasoning_tokens
        self._lengths[bisect_left(LENGTH_BINS, attempt.output_tokens)] += 1
        self._reasoning_lengths[bisect_left(LENGTH_BINS, attempt.reasoning_tokens)] += 1
        self._reasoning_shares[min(9, 10 * attempt.reasoning_tokens // attempt.output_tokens)] += 1
        self._drafted.add(attempt)

    def _judge_newest(self, step: Step, *, older_stands: bool) -> None:
        newest, reason = step.newest, "" if step.newest_reason in UNFIT else step.newest_reason
        self._rounds[newest.round][reason] += 1
        self._tries.add(newest)
        if reason:
            self._refreshes[newest.round][reason] += older_stands
            examples = [*self.rejects[reason], newest]
            self.rejects[reason] = sorted(examples, key=lambda each: -each.round)[:_EXAMPLES]

    def _replies(self) -> Replies:
        return Replies(
            total=self._reasons.total(),
            kept=self._reasons[""],
            rejected={reason: n for reason, n in sorted(self._reasons.items()) if reason},
            rejected_refreshes=dict(sorted(sum(self._refreshes.values(), Counter[str]()).items())),
            failed_tries=dict(sorted(self._tries.by_cause.items())),
            cut_off=self._tries.cut_off,
            identities={name: n for name, n in sorted(self._identities.items()) if name},
            missing=self._counts["missing"],
            too_long=self._counts["too_long"],
            template_error=self._counts["template_error"],
            truncated=self._counts["truncated"],
            inexact=self._counts["inexact"],
            supervised_tokens=self._counts["supervised"],
            supervised_past=self._past,
            reasoning_tokens=self._counts["reasoning"],
            reply_lengths=self._lengths,
            reasoning_lengths=self._reasoning_lengths,
            reasoning_shares=self._reasoning_shares,
            acceptance=self._drafted.figures(),
        )

    def _gates(self) -> list[Gate]:
        return [self._gate(*each) for each in limits_of(self._ledger.gates).items()]

    def _gate(self, reason: str, limit: float) -> Gate:
        total, count = self._reasons.total(), sum(each[reason] for each in self._rounds.values())
        # A failed refresh stays failed, whatever rounds follow. New prompts may just be harder.
        latest = max(self._rounds, default=0)
        rounds = [
            ((replies if began == latest else self._refreshes[began])[reason], replies.total())
            for began, replies in sorted(self._rounds.items(), reverse=True)
            if began
        ]
        # The samples and the recorded turns of one conversation can all fail together.
        samples = round(self._counts["siblings"] / (self._counts["walks"] or 1))
        failed = [(n, of) for n, of in rounds if n and n > most_in_a_round(of, limit, samples)]
        round_count, round_total = next(iter(failed or rounds), (0, 0))
        return Gate(
            reason=reason,
            count=count,
            share=count / (total or 1),
            first_attempt_share=self._first_reasons[reason] / (total or 1),
            limit=limit,
            passed=passes(count, total, limit) and not failed,
            round_count=round_count,
            round_total=round_total,
        )

    def _do_rows_pass(self) -> bool:
        total, limits = self._reasons.total(), limits_of(self._ledger.gates)
        return all(passes(self._reasons[why], total, limit) for why, limit in limits.items())


def _outcome(walks: list[Walk]) -> str:
    if any(not step.reason for walk in walks for step in walk.steps):
        return "kept"
    return "pending" if any(walk.missing_key for walk in walks) else walks[0].steps[0].reason


def _check_sums(name: str, account: Account) -> None:
    skipped, rejected = sum(account.skipped.values()), sum(account.rejected.values())
    if (account.read, account.selected) != (
        skipped + account.selected,
        account.kept + rejected + account.pending,
    ):
        raise DraftsetError(
            f"The counts of {name} do not add up, which is a bug in draftset: read {account.read}, "
            f"skipped {skipped}, selected {account.selected}, kept {account.kept}, "
            f"rejected {rejected}, pending {account.pending}."
        )
