"""The lines that an export prints."""

from collections.abc import Mapping

from draftset.exports.trainer import Job
from draftset.exports.vocabulary import TokenCounts
from draftset.report.tables import short_count

_HIDDEN_BYTES = 4 * 2  # three middle layers and the last one, in bfloat16


def describe(job: Job, counts: TokenCounts | None) -> list[str]:
    return [*_rows(job), *_losses(job), *_vocabulary(job, counts), *_hidden_states(job)]


def by_dataset(values: Mapping[str, float], form: str) -> list[str]:
    texts = {name: format(values[name], form) for name in sorted(values)}
    width = max(map(len, texts.values()), default=0)
    return [f"  {text:>{width}}  {name}" for name, text in texts.items()]


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _rows(job: Job) -> list[str]:
    tally = job.tally
    past = ", ".join(
        f"{tokens / tally.supervised:.1%} past {short_count(position)}"
        for position, tokens in tally.supervised_past.items()
    )
    return [
        f"{tally.rows['train']:,} training and {some(tally.rows['validation'], 'validation row')}, "
        f"the longest of {tally.longest:,} tokens.",
        f"{tally.supervised:,} of {tally.tokens:,} tokens are supervised: {past}.",
    ]


def _losses(job: Job) -> list[str]:
    tally, limit = job.tally, job.settings.max_length
    if limit is None:
        return []
    if not tally.cut + tally.dropped:
        return [f"No row is over {limit:,} tokens, so nothing was lost."]
    fates = f"dropped {some(tally.dropped, 'row')}"
    if job.settings.too_long == "cut":
        emptied = f", and dropped {tally.dropped:,} whose reply begins past it"
        fates = f"cut {some(tally.cut, 'row')}{emptied if tally.dropped else ''}"
    lost = tally.lost.total()
    return [
        f"The limit of {limit:,} tokens {fates}.",
        f"That lost {some(lost, 'supervised token')} ({lost / (lost + tally.supervised):.1%}):",
        *by_dataset(tally.lost, ","),
    ]


def _vocabulary(job: Job, counts: TokenCounts | None) -> list[str]:
    if job.vocabulary is None or counts is None:
        return []
    overall, shares = counts.coverage(job.vocabulary)
    whose = "The checkpoint's" if job.settings.vocab_from else "The draft"
    return [
        f"{whose} vocabulary, {len(job.vocabulary):,} of {job.vocabulary.model_size:,} tokens, "
        f"covers {overall:.2%} of the supervised training tokens:",
        *by_dataset(shares, ".2%"),
    ]


def _hidden_states(job: Job) -> list[str]:
    if job.model.hidden_size is None:
        return []
    size = job.tally.tokens * job.model.hidden_size * _HIDDEN_BYTES
    scale, unit = next(
        ((scale, unit) for scale, unit in [(1e12, "TB"), (1e9, "GB")] if size >= scale), (1e6, "MB")
    )
    return [f"Hidden states for offline training would take {size / scale:,.1f} {unit}."]
