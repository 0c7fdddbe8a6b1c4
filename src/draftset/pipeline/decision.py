"""What may be published, given every dataset's account."""

from dataclasses import dataclass

from draftset.commands import Commands
from draftset.digest import digest
from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.gates.account import Account
from draftset.generation.feed import Tripped
from draftset.pipeline.mix import mix_of
from draftset.recipe.recipe import Recipe
from draftset.release.layout import Layout
from draftset.release.manifest import Part

_COUNTS = {"read", "skipped", "selected", "kept", "rejected", "pending", "rows_digest"}


@dataclass(frozen=True)
class Decision:
    datasets: dict[str, Account]
    failures: dict[str, str]  # the run fails with these, even though the rest is published
    empty: list[str]  # datasets with nothing stored yet
    stop: Stopped | None  # why stored calls were not made again, as they were to be
    layout: Layout
    recipe: Recipe

    @property
    def mix(self) -> dict[str, Part]:
        tokens = {name: each.replies.supervised_tokens for name, each in self.datasets.items()}
        return mix_of(self.recipe.budgets, tokens, [n for n in tokens if self.datasets[n].complete])

    @property
    def ran_out(self) -> list[str]:
        return [name for name, each in self.mix.items() if each.ran_out]

    @property
    def left_out(self) -> dict[str, str]:
        failed = {
            n: why.splitlines()[0] for n, why in self.failures.items() if n not in self.datasets
        }
        return failed | dict.fromkeys(self.empty, "nothing is stored for it yet")

    @property
    def partial(self) -> bool:
        return bool(self.empty) or not all(each.complete for each in self.datasets.values())

    @property
    def content(self) -> str:
        """Equal for two releases exactly when a second one would be pointless."""
        counts = {name: each.model_dump(include=_COUNTS) for name, each in self.datasets.items()}
        licences = [each.source.get("license") for each in self.datasets.values()]
        kind = sorted(self.left_out), self.layout.validation, self.partial
        # Where a source has run out, other budgets give the same rows, but not the same `mix`.
        budgets = [self.recipe.budgets] if self.recipe.token_budget or self.ran_out else []
        return digest(counts, licences, *kind, *budgets)


def with_interruptions(
    accounts: dict[str, Account], interruptions: dict[str, DraftsetError], commands: Commands
) -> dict[str, Account]:
    """A dataset has also failed if anything but a stop ended its generation."""
    accounts = dict(accounts)
    for name, error in interruptions.items():
        if not isinstance(error, Stopped):
            advice = commands.after_rejects(name) if isinstance(error, Tripped) else ""
            failure = f"{error}\n{accounts[name].failure or advice}".rstrip()
            accounts[name] = accounts[name].model_copy(update={"failure": failure})
    return accounts


def decide(
    accounts: dict[str, Account],
    interruptions: dict[str, DraftsetError],
    recipe: Recipe,
    may_be_short: set[str],
) -> Decision:
    """`interruptions` are what ended a dataset's generation. Raises if nothing may be published."""
    stop = next((each for each in interruptions.values() if isinstance(each, Stopped)), None)
    failures = {name: account.failure for name, account in accounts.items() if account.failure}
    # A failed refresh leaves a dataset's older rows as sound as they were.
    passed = {n: e for n, e in accounts.items() if not e.failure or (e.rows_pass and e.complete)}
    ready = {name: _without_advice(account) for name, account in passed.items() if account.rows}
    is_early = not ready or not all(e.complete or n in may_be_short for n, e in passed.items())
    if failures and (recipe.on_fail == "publish_nothing" or is_early):
        raise DraftsetError("\n".join(dict.fromkeys(failures.values())))
    if is_early:
        raise stop or Stopped(StopCause.UNFINISHED)
    layout = Layout.of(sum(each.tokens for each in ready.values()), recipe.output.validation)
    empty = [name for name in passed if name not in ready]
    return Decision(ready, failures, empty, stop, layout, recipe)


def _without_advice(account: Account) -> Account:
    """A manifest travels, and advice names this machine's paths."""
    return account.model_copy(update={"failure": account.failure.partition("\n")[0]})


def require_uninterrupted(
    accounts: dict[str, Account], interruptions: dict[str, DraftsetError]
) -> None:
    """For a pilot, which has nothing to publish, and cannot project from half its replies."""
    for name, error in interruptions.items():
        if not isinstance(error, Stopped):
            raise DraftsetError(accounts[name].failure)
    for error in interruptions.values():
        raise error
