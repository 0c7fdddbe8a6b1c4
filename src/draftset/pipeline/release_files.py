"""Writing a release's files from the tokenized piles."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import draftset
from draftset.errors import DraftsetError
from draftset.families.tokenizer import ChatTokenizer
from draftset.model import Model
from draftset.pipeline.decision import Decision
from draftset.pipeline.gpu_meter import gpu_hours_of
from draftset.pipeline.reports import Samples, release_report
from draftset.pipeline.speed import LastServers
from draftset.recipe.recipe import Recipe
from draftset.release.calls import FILE as CALLS
from draftset.release.card import card
from draftset.release.gather import gather, write_shard
from draftset.release.manifest import Manifest, ModelFacts, Provenance
from draftset.release.private import private_part
from draftset.release.reader import SPLITS, TOKEN_COUNTS, Release
from draftset.release.releases import Releases
from draftset.release.scatter import Scattered
from draftset.release.shareable import shareable
from draftset.storage import Folder
from draftset.store.store import Store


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


def write_release(
    decision: Decision, scattered: list[Scattered], recipe: Recipe, model: Model, store: Store
) -> Release:
    releases, scratch, samples = Releases(store.output), store.scratch, Samples(model)
    name = releases.new_id(decision.content)
    private = _Files(private_part(releases.folder / name))
    with releases.folder.filling(name, scratch) as folder:
        files = _Files(folder)
        rows = _write_shards(
            files, decision, [p for s in scattered for p in s.piles], scratch, samples
        )
        private.join(CALLS, [each.calls for each in scattered], scratch)
        counts = private.join(TOKEN_COUNTS, [each.token_counts for each in scattered], scratch)
        manifest = Manifest(
            release=name,
            partial=decision.partial,
            provenance=_provenance(recipe, model.tokenizer, store),
            datasets=decision.datasets,
            left_out=decision.left_out,
            mix=decision.mix,
            rows=rows,
            checksums={},
        )
        shared = shareable(manifest)
        files.write_text("README.md", card(shared))
        files.write_text("report.html", release_report(model, shared, counts, samples))
        if any(each.examples for each in manifest.datasets.values()):
            private.write_text("report.html", release_report(model, manifest, counts, samples))
        manifest.checksums = shared.checksums = files.checksums
        private.write_text("manifest.json", manifest.model_dump_json(indent=1))
        folder.write("manifest.json", shared.model_dump_json(indent=1).encode())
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


def _provenance(recipe: Recipe, tokenizer: ChatTokenizer, store: Store) -> Provenance:
    model, config = recipe.model, tokenizer.config
    return Provenance(
        draftset=draftset.__version__,
        created=datetime.now(UTC),
        model=ModelFacts(
            id=model.id,
            version=model.version,
            tokenizer=tokenizer.source,
            trust_remote_code=model.trust_remote_code,
            family=tokenizer.family.name,
            template_digest=tokenizer.template_digest,
            vocab_size=config.get("vocab_size"),
            hidden_size=config.get("hidden_size"),
            layers=config.get("num_hidden_layers"),
        ),
        servers=(store.read_note("servers", LastServers) or LastServers()).servers,
        gpu_hours=gpu_hours_of(store),
        seed=recipe.seed,
        validation=recipe.output.validation,
    )
