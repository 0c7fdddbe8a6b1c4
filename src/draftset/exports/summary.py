"""The lines that an export prints."""

from collections.abc import Mapping

from draftset.exports.trainer import Training
from draftset.exports.vocabulary import TokenCounts
from draftset.report.tables import short_count
from draftset.wording import counted

_HIDDEN_BYTES = 4 * 2  # three middle layers and the last one, in bfloat16


def describe(training: Training, counts: TokenCounts | None) -> list[str]:
    return [
        *_rows(training),
        *_losses(training),
        *_vocabulary(training, counts),
        *_hidden_states(training),
    ]


def by_dataset(values: Mapping[str, float], form: str) -> list[str]:
    texts = {name: format(values[name], form) for name in sorted(values)}
    width = max(map(len, texts.values()), default=0)
    return [f"  {text:>{width}}  {name}" for name, text in texts.items()]


def _rows(training: Training) -> list[str]:
    tally = training.tally
    past = ", ".join(
        f"{tokens / tally.supervised:.1%} past {short_count(position)}"
        for position, tokens in tally.supervised_past.items()
    )
    return [
        f"{counted(tally.rows['train'], 'training row')} and "
        f"{counted(tally.rows['validation'], 'validation row')}, "
        f"the longest of {counted(tally.longest, 'token')}.",
        f"{counted(tally.supervised, 'supervised token')} of {tally.tokens:,}: {past}.",
    ]


def _losses(training: Training) -> list[str]:
    tally, limit = training.tally, training.settings.max_length
    if limit is None:
        return []
    if not tally.cut + tally.dropped:
        return [f"No row is over {limit:,} tokens, so nothing was lost."]
    fates = f"dropped {counted(tally.dropped, 'row')}"
    if training.settings.too_long == "cut":
        emptied = f", and dropped {tally.dropped:,} whose reply begins past it"
        fates = f"cut {counted(tally.cut, 'row')}{emptied if tally.dropped else ''}"
    lost = tally.lost.total()
    return [
        f"The limit of {limit:,} tokens {fates}.",
        f"That lost {counted(lost, 'supervised token')} ({lost / (lost + tally.supervised):.1%}):",
        *by_dataset(tally.lost, ","),
    ]


def _vocabulary(training: Training, counts: TokenCounts | None) -> list[str]:
    if training.vocabulary is None or counts is None:
        return []
    overall, shares = counts.coverage(training.vocabulary)
    whose = "The checkpoint's" if training.settings.vocab_from else "The draft"
    return [
        f"{whose} vocabulary, {len(training.vocabulary):,} of {training.vocabulary.model_size:,} "
        f"tokens, covers {overall:.2%} of the supervised training tokens:",
        *by_dataset(shares, ".2%"),
    ]


def _hidden_states(training: Training) -> list[str]:
    if training.model.hidden_size is None:
        return []
    size = training.tally.tokens * training.model.hidden_size * _HIDDEN_BYTES
    scale, unit = next(
        ((scale, unit) for scale, unit in [(1e12, "TB"), (1e9, "GB")] if size >= scale), (1e6, "MB")
    )
    return [f"Hidden states for offline training would take {size / scale:,.1f} {unit}."]
