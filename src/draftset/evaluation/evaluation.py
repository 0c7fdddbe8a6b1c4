"""One evaluation, and its stages. It reads the output, and takes no lease."""

import asyncio
import dataclasses
import logging
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from draftset.access import Secrets, api_key_of, output_of
from draftset.clock import REAL_TIME, Clock
from draftset.errors import DraftsetError, InputError
from draftset.evaluation import text
from draftset.evaluation.analysis import Analysis
from draftset.evaluation.drafts import require_counters, with_our_advice
from draftset.evaluation.launching import one_replica
from draftset.evaluation.passes import Passes
from draftset.evaluation.prompts import Prompts, Talk
from draftset.evaluation.released import shares_of, under_other_name, validation_prompts
from draftset.evaluation.result import Comparison, Result, ServerResult, Source
from draftset.evaluation.saving import save
from draftset.evaluation.slices import Slice
from draftset.evaluation.sources import source_prompts, sources_named
from draftset.evaluation.target import Target
from draftset.generation.sockets import sockets_for_each
from draftset.launch.sites import site_for
from draftset.model import Model
from draftset.pipeline.identities import known_identities
from draftset.pipeline.moved_model import stored_model
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import base_url
from draftset.release.reader import Release, latest_id
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.connection import Connection
from draftset.servers.probes import check_server
from draftset.servers.urls_file import read_urls
from draftset.store.store import Store
from draftset.wording import counted

logger = logging.getLogger(__name__)

_VALIDATION_LIMIT = 200
_SOURCE_LIMIT = 1000  # the usual benchmarks are taken whole
_WIDTH = 32
_PROGRESS_SECONDS = 30
_ERRORS_TOLD = 3


class Evaluation:
    """Leaving it closes the connections, and stops a server that it started."""

    def __init__(
        self,
        recipe: Recipe,
        secrets: Secrets,
        urls: list[str],
        sources: list[str],
        limit: int | None,
        base: Path,
        clock: Clock = REAL_TIME,
    ) -> None:
        """The paths of `sources` are relative to `base`."""
        self._recipe = recipe = _with_urls(recipe, urls)
        self._sources = sources_named(sources, recipe, base)
        self._limit, self._clock = limit, clock
        self._api_key = api_key_of(recipe, secrets)
        self._output = output_of(recipe, secrets)
        self._release = Release.open(self._output) if latest_id(self._output) else None
        if not (self._release or sources):
            raise InputError(
                f"{self._output} has no release to take validation prompts from.\n"
                "  Make one with `draftset run`, or give prompts with --dataset."
            )
        self._model = Model(recipe)
        self._exits = AsyncExitStack()
        self._prompts: dict[str, Prompts] = {}
        self._shares: dict[Slice, float] = {}
        self._keys: list[tuple[str, str]] = []  # each server's URL and API key
        self._targets: list[Target] = []
        self._passes: Passes | None = None
        self._speeds: list[float | None] = []
        self.checkups: list[Checkup] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    @property
    def progress(self) -> tuple[int, int]:
        """Done, and in all."""
        total = sum(len(each.jobs) for each in self._prompts.values())
        return self._passes.jobs_done if self._passes else 0, total

    async def prompts(self) -> None:
        self._prompts = await asyncio.to_thread(self._read_prompts)
        if self._release:  # now, since a nightly run may prune it while we measure
            shares = await asyncio.to_thread(shares_of, self._release, self._model)
            self._shares = dict(shares)
            for name, given in self._sources.items():
                self._shares |= under_other_name(shares, given.dataset, name)

    async def server_up(self) -> None:
        settings = self._recipe.server
        urls = settings.urls
        if settings.urls_file and not urls:  # they are copies of one server
            urls = (await asyncio.to_thread(read_urls, settings.urls_file))[:1]
        self._keys = [(url, self._api_key) for url in urls]
        if urls:
            return
        if not (site := site_for(self._recipe, self._model.family, self._api_key)):
            raise InputError(f"{settings.urls_file} lists no server. Add one, or pass --url.")
        lease = Store(self._output).lease()
        replica = await self._exits.enter_async_context(
            one_replica(site, settings, lease, self._clock)
        )
        self._keys = [(replica.url, replica.api_key)]

    async def probes(self) -> None:
        """One after another, so that the later servers are held to the first one's weights."""
        expected, model = await asyncio.to_thread(self._expected), self._model
        self.checkups, self._targets, failures = [], [], []
        for url, api_key in self._keys:
            checkup = with_our_advice(await check_server(url, api_key, expected))
            self.checkups.append(checkup)
            if checkup.failure:
                failures.append(checkup.failure)
                continue
            connection = await self._exits.enter_async_context(Connection(url, api_key))
            target = Target(connection, checkup, model.tokenizer, self._recipe.server, self._clock)
            self._targets.append(target)
            try:
                await require_counters(target, expected.sampling)
            except DraftsetError as refusal:
                failures.append(str(refusal))
        if failures:
            raise DraftsetError("\n".join(failures))

    async def measure(self) -> None:
        self._passes = Passes(self._targets, self._model.family, self._clock)
        self._speeds = [None] * len(self._targets)
        jobs = [job for each in self._prompts.values() for job in each.jobs]
        conversations = counted(
            sum(e.conversations for e in self._prompts.values()), "conversation"
        )
        logger.info("Sending %s to %s.", conversations, counted(len(self._targets), "server"))
        teller = asyncio.create_task(self._tell_progress())
        try:
            await self._passes.measure(jobs, self._width(), self._recipe.seed)
        finally:
            teller.cancel()

    async def speed(self) -> None:
        assert self._passes, "it follows the main pass"
        logger.info("Timing one request at a time.")
        self._speeds = await self._passes.time()

    async def server_down(self) -> None:
        await self._exits.aclose()

    async def report(self) -> Result:
        return await asyncio.to_thread(lambda: save(self._result(), self._output))

    async def save_so_far(self) -> None:
        """After a stop, so that hours of measuring are not lost."""
        if self._passes and self._passes.measured:
            result = await self.report()
            logger.info("%s", "\n".join([f"So far: {text.headline(result)}", *text.saved(result)]))

    def _read_prompts(self) -> dict[str, Prompts]:
        recipe, model = self._recipe, self._model
        if self._release and not self._sources:
            return validation_prompts(
                self._release, recipe, model, self._limit or _VALIDATION_LIMIT
            )
        limit = self._limit or _SOURCE_LIMIT
        for name in (name for name, each in self._sources.items() if each.dataset):
            logger.warning(
                "%s is a dataset of the recipe. A draft that was trained on it will look better "
                "than it is.",
                name,
            )
        return {
            name: source_prompts(name, given, recipe, model, self._output, limit)
            for name, given in self._sources.items()
        }

    def _expected(self) -> Expected:
        """We parse the replies ourselves, so a server needs no parsers."""
        recipe, store = self._recipe, Store(self._output)
        jobs = [job for each in self._prompts.values() for job in each.jobs]
        ignored = [*recipe.server.ignore_probes, "reasoning", "tools"]
        has_tools = any(isinstance(job, Talk) and job.tools for job in jobs)
        return dataclasses.replace(
            Expected.of(recipe, self._model, [], has_tools),
            settings=recipe.server.model_copy(update={"ignore_probes": ignored, "engine": "auto"}),
            samples=any(job.sampling.values["temperature"] for job in jobs),
            identities=known_identities(store, stored_model(recipe, store)),
        )

    def _width(self) -> int:
        settings = self._recipe.server
        slots = (settings.slots or each.info.slots or _WIDTH for each in self._targets)
        return min(*slots, settings.concurrency or 2 * _WIDTH, sockets_for_each(len(self._targets)))

    async def _tell_progress(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            logger.info("%s of %s prompts are done.", *(f"{n:,}" for n in self.progress))

    def _result(self) -> Result:
        passes, release, seed = self._passes, self._release, self._recipe.seed
        assert passes, "it follows the passes"
        if not passes.measured:
            lines = ["No request got a sound reply from every server, so nothing was measured."]
            for target, tally in zip(self._targets, passes.tallies, strict=True):
                reasons = (f"{name} {n:,}" for name, n in tally.left_out.items())
                errors = (error for error, _ in tally.errors.most_common(1))
                lines.append(f"{target.url}: {', '.join([*reasons, *errors]) or 'all sound'}")
            raise DraftsetError("\n  ".join(lines))
        analysis = Analysis(passes.measured, seed)
        servers = [
            ServerResult(
                url=target.url,
                draft=target.info.draft,
                tokens_per_second=self._speeds[place],
                cut=tally.cut,
                left_out=dict(tally.left_out.most_common()),
                errors=dict(tally.errors.most_common(_ERRORS_TOLD)),
                went_away=target.is_gone,
                weakest=analysis.weakest(place, self._shares),
                **analysis.figures(place),
            )
            for place, (target, tally) in enumerate(zip(self._targets, passes.tallies, strict=True))
        ]
        return Result(
            servers=servers,
            comparisons=[
                Comparison(url=server.url, baseline=servers[0].url, **fields)
                for server, fields in zip(servers[1:], analysis.comparisons(), strict=True)
            ],
            model=self._recipe.model.id,
            release=release.manifest.release if release else None,
            prompts="sources" if self._sources else "validation",
            sources={
                name: Source(
                    conversations=e.conversations,
                    available=e.available,
                    skipped=e.skipped,
                    temperatures=sorted({job.sampling.values["temperature"] for job in e.jobs}),
                )
                for name, e in self._prompts.items()
            },
            requests_sent=passes.sent,
            prompts_unsent=self.progress[1] - passes.jobs_done,
            seed=seed,
            created=datetime.now(UTC).replace(microsecond=0),
        )


def _with_urls(recipe: Recipe, urls: list[str]) -> Recipe:
    try:
        given = {"urls": list(map(base_url, urls))} if urls else {}
    except ValueError as error:
        raise InputError(f"--url is wrong: {error}.") from None
    server = recipe.server.model_copy(update=given)
    if not (server.attaches or server.launches):
        raise InputError(
            "This recipe runs its model inside draftset, which decodes with no draft.\n"
            "  Give a server that has one with --url."
        )
    return recipe.model_copy(update={"server": server})
