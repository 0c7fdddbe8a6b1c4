"""What may be published, given every dataset's account."""

from pydantic import BaseModel

from draftset.digest import digest
from draftset.errors import DraftsetError, StoppedEarly
from draftset.gates.account import Account
from draftset.job import Job
from draftset.release.layout import Layout

_COUNTS = {"read", "skipped", "selected", "kept", "rejected", "pending", "rows_digest"}


class Decision(BaseModel, frozen=True):
    datasets: dict[str, Account]
    left_out: dict[str, str]
    problems: list[str]  # the run fails with these, even though the rest is published
    stops: list[str]  # why it stopped before it had made stored calls again, as it was to
    layout: Layout

    @property
    def partial(self) -> bool:
        waits = NOTHING_YET in self.left_out.values()
        return waits or not all(account.complete for account in self.datasets.values())

    @property
    def content(self) -> str:
        """Equal for two releases exactly when a second one would be pointless."""
        counts = {name: each.model_dump(include=_COUNTS) for name, each in self.datasets.items()}
        licences = [each.source.get("license") for each in self.datasets.values()]
        return digest(counts, licences, sorted(self.left_out), self.layout.validation, self.partial)


NOTHING_YET = "nothing is stored for it yet"


def decide(
    job: Job,
    accounts: dict[str, Account],
    interruptions: dict[str, DraftsetError],
    *,
    partial: bool,
) -> Decision:
    """`interruptions` are what ended a dataset's generation. Raises if nothing may be published."""
    failures = {name: account.failure for name, account in accounts.items() if account.failure}
    failures |= {
        name: _joined(str(error), failures.get(name, ""))
        for name, error in interruptions.items()
        if not isinstance(error, StoppedEarly)
    }
    problems = list(dict.fromkeys(failures.values()))
    passed = {name: account for name, account in accounts.items() if name not in failures}
    unfinished = {} if partial else {n: a for n, a in passed.items() if not a.complete}
    ready = {name: account for name, account in passed.items() if account.rows}
    if problems and (job.recipe.on_fail == "publish_nothing" or unfinished or not ready):
        raise DraftsetError("\n".join([*problems, "Nothing was published."]))
    if unfinished or not ready:
        raise StoppedEarly(_unfinished(job, unfinished or passed, interruptions))
    left_out = {name: failure.splitlines()[0] for name, failure in failures.items()}
    left_out |= {name: NOTHING_YET for name in passed if name not in ready}
    tokens = sum(account.tokens for account in ready.values())
    layout = Layout.of(tokens, job.recipe.output.validation)
    stops = {str(error) for error in interruptions.values() if isinstance(error, StoppedEarly)}
    return Decision(
        datasets=ready, left_out=left_out, problems=problems, stops=sorted(stops), layout=layout
    )


def _joined(interruption: str, failure: str) -> str:
    """Both end in the same advice, which is given once."""
    lines = [*interruption.splitlines(), *failure.splitlines()]
    return "\n".join(reversed(dict.fromkeys(reversed(lines))))


def _unfinished(job: Job, accounts: dict[str, Account], stops: dict[str, DraftsetError]) -> str:
    left = ", ".join(f"{name} {account.replies.missing:,}" for name, account in accounts.items())
    lines = [
        *dict.fromkeys(map(str, stops.values())),
        f"Nothing was published. Conversations still to finish: {left}.",
        f"  To go on:  {job.command}",
    ]
    if any(account.rows for account in accounts.values()):
        output = job.output_argument
        lines.append(f"  To train on what there is:  draftset publish {output} --partial")
    return "\n".join(lines)
