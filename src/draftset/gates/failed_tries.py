"""Tries that gave no reply. Where a long reply cannot go on from its last token, they bias the
data, since the next try is sampled afresh and is likely to be shorter."""

from collections import Counter
from statistics import median

from draftset.gates.account import CutOff, Replies
from draftset.gates.limits import passes
from draftset.store.attempts import AttemptHead
from draftset.wording import counted, duration

STARTED_AGAIN = "started_again"  # a stored part that the server could not go on from

_HARMLESS_SHARE = 0.002
_PROXY = (
    "If a router or a proxy stands before the server, raise its timeout (for SGLang's router, "
    "--request-timeout-secs), or give the servers themselves in `server.urls`."
)
_FIXES = {
    "request_timeout": "Raise `server.request_timeout`.",
    "outage": "The server's log may say why it went down.",
    "nan": "The server's log may say why its long replies end in a NaN.",
    "aborted": "The server's log may say why it aborts them; a full KV cache is one cause.",
}


def as_text(by_cause: Counter[str]) -> str:
    return " ".join(f"{cause}:{count}" for cause, count in sorted(by_cause.items()))


class FailedTries:
    def __init__(self) -> None:
        self.by_cause: Counter[str] = Counter()
        self._lost_seconds: list[float] = []
        self._long_causes: Counter[str] = Counter()

    def add(self, attempt: AttemptHead) -> None:
        for pair in attempt.failed_tries.split():
            cause, count = pair.split(":")
            self.by_cause[cause] += int(count)
            if attempt.lost_seconds and cause not in ("busy", "withdrawn", STARTED_AGAIN):
                self._long_causes[cause] += int(count)
        if attempt.lost_seconds:
            self._lost_seconds.append(attempt.lost_seconds)

    @property
    def cut_off(self) -> CutOff | None:
        if not self._long_causes:
            return None
        ((cause, _),), lost = self._long_causes.most_common(1), self._lost_seconds
        return CutOff(replies=len(lost), seconds=median(lost), cause=cause)


def describe_bias(dataset: str, cut_off: CutOff | None, replies: int) -> str:
    """Empty unless enough long replies were lost to matter."""
    if cut_off is None or passes(cut_off.replies, max(replies, 10), _HARMLESS_SHARE):
        return ""
    return (
        f"{dataset} has too few long replies: {cut_off.replies:,} of {counted(replies, 'call')} "
        f"were cut off after about {duration(cut_off.seconds)} ({cut_off.cause}), and sampled "
        f"again. {_FIXES.get(cut_off.cause, _PROXY)} Then --refresh 100% gives a fair sample."
    )


def describe_restarts(dataset: str, replies: Replies) -> str:
    if not (count := replies.failed_tries.get(STARTED_AGAIN)):
        return ""
    return (
        f"{dataset} leans towards short replies: {count:,} of {counted(replies.total, 'call')} "
        "could not go on from their stored tokens, and were started again. Going on needs the "
        "native engine, the same weights, no penalty and no lasting error. --refresh 100% gives a "
        "fair sample."
    )
