"""report.html, for a release and for a failed run."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from draftset.gates.account import Account
from draftset.job import Job
from draftset.release.manifest import Manifest
from draftset.report.page import render
from draftset.report.sample import SampleRow

_ROWS_PER_DATASET = 2
_FAILURES_KEPT = 30


class Samples:
    """The first rows of each dataset in the shuffled order, decoded."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rows: dict[str, list[SampleRow]] = {name: [] for name in job.recipe.datasets}

    @property
    def rows(self) -> list[SampleRow]:
        return [row for rows in self._rows.values() for row in rows]

    def take_from(self, shard: pa.Table) -> None:
        for name, rows in self._rows.items():
            if wanted := _ROWS_PER_DATASET - len(rows):
                positions = pc.indices_nonzero(pc.equal(shard["dataset"], name))[:wanted]
                rows += [self._decode(row) for row in shard.take(positions).to_pylist()]

    def _decode(self, row: dict[str, Any]) -> SampleRow:
        texts = self._job.tokenizer.pieces(np.array(row["input_ids"]))
        pieces = list(zip(texts, map(bool, row["loss_mask"]), strict=True))
        return SampleRow(row["dataset"], row["sample_id"], row["turn"], pieces)


def release_report(job: Job, manifest: Manifest, token_counts: pa.Table, samples: Samples) -> str:
    title = f"{'Partial release' if manifest.partial else 'Release'} {manifest.release}"
    problems = [f"Left out, {name}: {why}" for name, why in manifest.left_out.items()]
    return render(title, manifest.datasets, problems, token_counts, samples.rows, _facts(job))


def write_failure_report(job: Job, accounts: dict[str, Account], message: str) -> str:
    """Returns where it is."""
    folder, name = job.output / "failed", f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    page = render("Failed run", accounts, [message], None, [], _facts(job))
    folder.write(f"{name}/report.html", page.encode())
    for old in folder.names()[:-_FAILURES_KEPT]:
        folder.remove(old)
    return folder.path(f"{name}/report.html")


def _facts(job: Job) -> dict[str, str]:
    model = job.recipe.model
    return {
        "Model": f"{model.id} {model.version}".strip(),
        "Family": job.family.name,
        "Made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
