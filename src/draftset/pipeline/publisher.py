"""The stages after the GPUs: from a frozen store to the latest release and its exports."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Self

from draftset.errors import DraftsetError
from draftset.exports.export import export as export_release
from draftset.gates.account import Account
from draftset.generation.progress import Phase
from draftset.ledger.ledger import Ledger
from draftset.pipeline.decision import decide, with_interruptions
from draftset.pipeline.release_files import write_release
from draftset.pipeline.results import Published
from draftset.pipeline.run import Run
from draftset.pipeline.upkeep import only_a_warning
from draftset.release.layout import Layout
from draftset.release.reader import Release
from draftset.release.releases import Releases
from draftset.release.scatter import Scattered, scatter
from draftset.storage import Folder

_WAIT_SECONDS = 3600
_NEARLY_FULL = 0.9


def tokenize(ledger: Ledger, layout: Layout) -> Scattered:
    return scatter(ledger, layout, ledger.store.segments, ledger.store.scratch)


class Publisher:
    """It has a lease of its own, since `publish --partial` works beside a live run, and holds it
    from gating on, so that older replies can never be published over newer ones."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lease = run.store.lease("publish")
        self._releases = Releases(run.store.output)
        self._held = ExitStack()
        self._written: Release | None = None

    async def __aenter__(self) -> Self:
        store = self._run.store
        self._run.state.phase = Phase.GATING
        with ExitStack() as held:
            await self._run.brake.guard(self._lease.take(held, _WAIT_SECONDS))
            with suppress(DraftsetError):  # its files have random names, so none is in the way
                store.folder.remove("scratch")
            frozen = await asyncio.to_thread(store.frozen)
            self._held = held.pop_all()
        self.ledgers = {n: replace(e, store=frozen) for n, e in self._run.results.ledgers.items()}
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A run that published can still have failed, or have stopped before it was done."""
        with self._held, suppress(DraftsetError):
            self._lease.check()  # or the scratch files are another publisher's
            with only_a_warning(self._run, "The store's scratch files were not removed."):
                self._run.store.folder.remove("scratch")
        if error is None:
            exports = self._run.results.exports.values()
            failed = [str(each) for each in exports if isinstance(each, DraftsetError)]
            if problems := [*self._decision.failures.values(), *failed]:
                raise DraftsetError("\n".join(dict.fromkeys(problems)))
            if self._decision.stop:
                raise self._decision.stop

    @property
    def layout(self) -> Layout:
        return self._decision.layout

    @property
    def exports(self) -> dict[str, int]:
        """Each export's place in the recipe, by a name for its task."""
        formats = [each.format for each in self._run.recipe.output.exports]
        return {f if formats.count(f) == 1 else f"{f} {n + 1}": n for n, f in enumerate(formats)}

    async def decide(self, accounts: dict[str, Account]) -> dict[str, Ledger]:
        """The datasets to tokenize: none if their release stands already."""
        run, interruptions = self._run, self._run.results.interruptions
        accounts = run.results.shrinkage.check_rows(accounts)
        run.state.accounts = accounts = with_interruptions(accounts, interruptions, run.commands)
        may_be_short = set(accounts) if run.order.partial else self._only_refreshing(accounts)
        self._decision = decide(accounts, interruptions, run.recipe, may_be_short)
        run.state.phase = Phase.PUBLISHING
        self._found = await asyncio.to_thread(self._releases.find, self._decision.content)
        return {} if self._found else {n: self.ledgers[n] for n in self._decision.datasets}

    async def publish(self, piles: dict[str, Scattered]) -> None:
        self._run.results.published = await asyncio.to_thread(self._publish, list(piles.values()))

    def export(self, place: int) -> None:
        output, settings = self._run.store.output, self._run.recipe.output.exports[place]
        default = output.path(f"exports/{self._release.manifest.release}/{settings.format}")
        try:
            to = Folder(settings.to or default, output.options)
            self._run.results.exports[place] = export_release(self._release, settings, to).summary
        except DraftsetError as error:
            self._run.results.exports[place] = error
            raise

    def _only_refreshing(self, accounts: dict[str, Account]) -> set[str]:
        """New replies are of other lengths, so a refresh that was stopped can leave a budget that
        was full a little short. The next run fills it first."""
        progress = self._run.state.progress
        return {
            name
            for name, account in accounts.items()
            if name in progress and progress[name].refreshed
            if account.replies.supervised_tokens >= _NEARLY_FULL * self.ledgers[name].budget
        }

    def _publish(self, piles: list[Scattered]) -> Published:
        run, releases, decision = self._run, self._releases, self._decision
        self._release = self._written = release = (
            self._found
            or self._written  # by a try that Prefect is repeating
            or write_release(decision, piles, run.recipe, run.model, run.store)
        )
        self._lease.check()
        if run.order.writes_attempts:
            run.lease.check()
        dropped = [name for name in releases.latest_datasets() if name not in decision.datasets]
        releases.make_latest(release)
        shrinkage = run.results.shrinkage
        spared = shrinkage.record(release.manifest.release, decision.datasets, releases.older())
        pruned: list[str] = []
        # A one-off run of a single dataset must not push out the last release that had them all.
        with only_a_warning(run, "Older releases were not removed."):
            pruned = releases.prune(None if dropped else run.recipe.output.keep_releases, spared)
        return Published(release.folder.url, self._found is None, decision, dropped, pruned)
