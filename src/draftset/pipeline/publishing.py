"""From gated datasets to the latest release."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

import draftset
from draftset.errors import DraftsetError, StoppedEarly
from draftset.job import Job
from draftset.pipeline.bring_up import LastServers
from draftset.pipeline.deciding import Decision
from draftset.pipeline.reporting import Samples, release_report
from draftset.prompts.selection import Selection
from draftset.release.card import card
from draftset.release.gather import gather, write_shard
from draftset.release.manifest import Manifest, ModelFacts, Provenance
from draftset.release.reader import SPLITS, Release
from draftset.release.releases import Releases
from draftset.release.scatter import Scattered, scatter
from draftset.storage import Folder
from draftset.store.lease import Lease

_WAIT_SECONDS = 3600


class Published(BaseModel, frozen=True):
    url: str
    is_new: bool
    dropped: list[str]  # datasets that the release before it had, and it has not
    pruned: list[str]


@asynccontextmanager
async def publishing(job: Job) -> AsyncIterator[Lease]:
    """A lease of its own, since `publish --partial` works beside a live run. Hold it from gating
    on, so that older replies can never be published over newer ones."""
    give_up = time.monotonic() + _WAIT_SECONDS
    with ExitStack() as exits:
        while True:
            try:
                lease = exits.enter_context(job.store.lease("publish"))
                break
            except StoppedEarly:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(2)
        job.store.folder.remove("scratch")
        try:
            yield lease
        finally:
            with suppress(DraftsetError):
                job.store.folder.remove("scratch")


def is_published(job: Job, decision: Decision) -> bool:
    return Releases(job.output).find(decision.content) is not None


def tokenize(job: Job, selection: Selection, decision: Decision) -> Scattered:
    return scatter(job.ledger(selection), decision.layout, job.store.segments, _scratch(job))


def publish(
    job: Job, decision: Decision, scattered: list[Scattered], leases: list[Lease]
) -> Published:
    releases = Releases(job.output)
    found = releases.find(decision.content)
    release = found or _write_release(job, decision, scattered, releases)
    for lease in leases:
        lease.check()
    dropped = [name for name in releases.latest_datasets() if name not in decision.datasets]
    releases.make_latest(release)
    # A one-off run of a single dataset must not push out the last release that had them all.
    pruned = releases.prune(None if dropped else job.recipe.output.keep_releases)
    return Published(url=release.folder.url, is_new=found is None, dropped=dropped, pruned=pruned)


def _scratch(job: Job) -> Folder:
    return job.store.folder / "scratch"


class _Files:
    """A release's files, with the checksum of each."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.checksums: dict[str, str] = {}

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with self.folder.writing(name) as draft:
            yield draft
            with draft.open("rb") as file:
                self.checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8")

    def join(self, name: str, parts: list[str], scratch: Folder) -> pa.Table:
        tables = []
        for part in parts:
            with scratch.open(part) as file:
                tables.append(pq.read_table(file))
        with self.writing(name) as draft:
            pq.write_table(table := pa.concat_tables(tables), draft, compression="zstd")
        return table


def _write_release(
    job: Job, decision: Decision, scattered: list[Scattered], releases: Releases
) -> Release:
    name, scratch, samples = releases.new_id(decision.content), _scratch(job), Samples(job)
    with releases.folder.filling(name, scratch) as folder:
        files = _Files(folder)
        rows = _write_shards(
            files, decision, [p for s in scattered for p in s.piles], scratch, samples
        )
        files.join("calls.parquet", [each.calls for each in scattered], scratch)
        counts = files.join(
            "token_counts.parquet", [each.token_counts for each in scattered], scratch
        )
        manifest = Manifest(
            release=name,
            partial=decision.partial,
            provenance=_provenance(job),
            datasets=decision.datasets,
            left_out=decision.left_out,
            rows=rows,
            checksums={},
        )
        files.write_text("README.md", card(manifest))
        files.write_text("report.html", release_report(job, manifest, counts, samples))
        manifest.checksums = files.checksums
        folder.write("manifest.json", manifest.model_dump_json(indent=1).encode())
    return Release(releases.folder / name, manifest)


def _write_shards(
    files: _Files, decision: Decision, piles: list[str], scratch: Folder, samples: Samples
) -> dict[str, int]:
    rows: dict[str, int] = dict.fromkeys(SPLITS, 0)
    written: Counter[str] = Counter()
    for shard in range(decision.layout.shards):
        table, split = gather(shard, piles, scratch), decision.layout.split_of(shard)
        if len(table):
            with files.writing(f"data/{split}-{written[split]:05d}.parquet") as draft:
                write_shard(table, draft)
            written[split] += 1
            rows[split] += len(table)
            samples.take_from(table)
    gated = sum(account.rows for account in decision.datasets.values())
    if sum(rows.values()) != gated:
        raise DraftsetError(
            f"{gated:,} rows passed the gates and {sum(rows.values()):,} reached the release, "
            "so it was not published. The store changed in between: run again."
        )
    return rows


def _provenance(job: Job) -> Provenance:
    model, config = job.recipe.model, job.tokenizer.config
    return Provenance(
        draftset=draftset.__version__,
        created=datetime.now(UTC),
        model=ModelFacts(
            id=model.id,
            version=model.version,
            tokenizer=job.tokenizer.source,
            trust_remote_code=model.trust_remote_code,
            family=job.family.name,
            template_digest=job.tokenizer.template_digest,
            vocab_size=config.get("vocab_size"),
            hidden_size=config.get("hidden_size"),
            layers=config.get("num_hidden_layers"),
        ),
        servers=(job.store.read_note("servers", LastServers) or LastServers()).servers,
        seed=job.recipe.seed,
        validation=job.recipe.output.validation,
    )
