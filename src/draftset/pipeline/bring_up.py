"""From a recipe's `server` section to a dispatcher over proven servers."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from pydantic import BaseModel

from draftset.errors import DraftsetError
from draftset.generation.dispatcher import Dispatcher
from draftset.generation.progress import Progress
from draftset.generation.remote import RemoteServer
from draftset.generation.server import Server
from draftset.job import Job
from draftset.ledger.plan import Plan
from draftset.pipeline.planning import remember_settings
from draftset.pipeline.run import Run
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.connection import Connection
from draftset.servers.embedded import EmbeddedEngine
from draftset.servers.health import wait_until_healthy
from draftset.servers.probes import check_server

logger = logging.getLogger(__name__)

_SILENCE_SECONDS = 10
_ENDLESS = 1e9


class Addresses(BaseModel, frozen=True):
    """With neither kind, the embedded engine runs."""

    attached: list[str]
    launched: str = ""

    @property
    def urls(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.launched, *self.attached])))


class LastServers(BaseModel):
    """For the manifest."""

    servers: list[dict[str, object]] = []


def expected_of(job: Job, datasets: list[str], *, needs_tools: bool) -> Expected:
    recipe = job.recipe
    samplings = [job.samplings[name] for name in datasets] or [job.sampling(recipe.sampling)]
    return Expected(
        family=job.family,
        sampling=max(samplings, key=lambda sampling: sampling.thinking),
        needs_tools=needs_tools,
        model_names=list(filter(None, [recipe.model.id, recipe.server.model_path])),
        tokenizer=job.tokenizer,
        settings=recipe.server,
    )


async def start_server(run: Run) -> Addresses:
    run.enter("starting the server")
    launched = await asyncio.to_thread(run.launcher.up) if run.launcher else ""
    return Addresses(attached=run.job.recipe.server.urls, launched=launched)


async def await_health(run: Run, addresses: Addresses) -> Addresses:
    run.enter("waiting for health")
    settings, key = run.job.recipe.server, run.job.api_key
    is_patient = "start_timeout" in settings.model_fields_set

    async def wait(url: str) -> None:
        if run.launcher and url == addresses.launched:
            await wait_until_healthy(url, key, settings.start_timeout, run.launcher.death)
        elif "health" not in settings.ignore_probes:
            silence = None if is_patient else _SILENCE_SECONDS
            await wait_until_healthy(url, key, settings.start_timeout, silence=silence)

    try:
        async with asyncio.TaskGroup() as waits:
            for url in addresses.urls:
                waits.create_task(wait(url))
    except* DraftsetError as errors:
        raise DraftsetError("\n".join(map(str, errors.exceptions))) from None
    return addresses.model_copy()


async def probe_servers(job: Job, urls: list[str], expected: Expected) -> list[Checkup]:
    checkups = await asyncio.gather(*(check_server(url, job.api_key, expected) for url in urls))
    for checkup in checkups:
        outcomes = ", ".join(f"{probe.name} {probe.outcome}" for probe in checkup.probes)
        logger.info("%s: %s; %s engine.", checkup.url, outcomes, checkup.engine or "no")
    return checkups


def require_proven(checkups: list[Checkup], expected: Expected) -> None:
    may_be_absent = "health" in expected.settings.ignore_probes
    failed = [each for each in checkups if each.failure and (each.is_healthy or not may_be_absent)]
    if failed:
        raise DraftsetError("\n".join(each.failure for each in failed))


@asynccontextmanager
async def dispatching(
    run: Run,
    addresses: Addresses,
    checkups: list[Checkup],
    expected: Expected,
    plans: dict[str, Plan],
) -> AsyncIterator[Dispatcher]:
    job = run.job
    async with AsyncExitStack() as stack:
        servers: list[Server] = []
        for checkup in checkups:
            connection = await stack.enter_async_context(Connection(checkup.url, job.api_key))
            launcher = run.launcher if checkup.url == addresses.launched else None
            servers.append(RemoteServer(checkup, connection, expected, job.tokenizer, launcher))
        if not servers:
            run.enter("loading the model")
            servers.append(await _embedded(job, stack))
        await asyncio.to_thread(_remember, job, checkups, list(plans))
        progress = {name: Progress(total=plan.to_generate) for name, plan in plans.items()}
        dispatcher = Dispatcher(job, servers, progress, run.lease, run.stop_at)
        async with dispatcher.running():
            with run.generating(dispatcher, progress):
                yield dispatcher


async def _embedded(job: Job, stack: AsyncExitStack) -> Server:
    model = job.recipe.model
    engine = await asyncio.to_thread(
        EmbeddedEngine, model.id, model.trust_remote_code, job.tokenizer
    )
    stack.callback(engine.close)
    server = Server(f"embedded ({engine.device})", job.recipe.server.request_timeout or _ENDLESS)
    server.admit(engine, engine.batch_size, engine.context)
    return server


def _remember(job: Job, checkups: list[Checkup], names: list[str]) -> None:
    remember_settings(job, names)
    facts = [
        {"engine": each.engine, "probes": {probe.name: probe.outcome for probe in each.probes}}
        | each.info.model_dump(exclude={"workers"})
        for each in checkups
    ]
    job.store.write_note("servers", LastServers(servers=facts or [{"engine": "embedded"}]))
