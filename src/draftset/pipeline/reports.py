"""report.html, for a release and for a failed run."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from draftset.gates.account import Account
from draftset.model import Model
from draftset.release.manifest import Manifest
from draftset.report.page import render
from draftset.report.sample import SampleRow
from draftset.storage import Folder

_ROWS_PER_DATASET = 2
_FAILURES_KEPT = 30


class Samples:
    """The first rows of each dataset in the shuffled order, decoded."""

    def __init__(self, model: Model) -> None:
        self._tokenizer = model.tokenizer
        self._rows: dict[str, list[SampleRow]] = {name: [] for name in model.samplings}

    @property
    def rows(self) -> list[SampleRow]:
        return [row for rows in self._rows.values() for row in rows]

    def take_from(self, shard: pa.Table) -> None:
        for name, rows in self._rows.items():
            if wanted := _ROWS_PER_DATASET - len(rows):
                positions = pc.indices_nonzero(pc.equal(shard["dataset"], name))[:wanted]
                rows += [self._decode(row) for row in shard.take(positions).to_pylist()]

    def _decode(self, row: dict[str, Any]) -> SampleRow:
        texts = self._tokenizer.pieces(np.array(row["input_ids"]))
        pieces = list(zip(texts, map(bool, row["loss_mask"]), strict=True))
        return SampleRow(row["dataset"], row["sample_id"], row["turn"], pieces)


def release_report(
    model: Model, manifest: Manifest, token_counts: pa.Table, samples: Samples
) -> str:
    title = f"{'Partial release' if manifest.partial else 'Release'} {manifest.release}"
    problems = [f"Left out, {name}: {why}" for name, why in manifest.left_out.items()]
    facts = _facts(model, manifest.provenance.model.id)
    accounts = manifest.datasets
    return render(title, accounts, problems, token_counts, samples.rows, facts, manifest.mix)


def write_failure_report(
    output: Folder, model: Model, accounts: dict[str, Account], message: str
) -> str:
    """Returns where it is."""
    folder, name = output / "failed", f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    page = render("Failed run", accounts, [message], None, [], _facts(model, model.settings.id))
    folder.write(f"{name}/report.html", page.encode())
    for old in folder.names()[:-_FAILURES_KEPT]:
        folder.remove(old)
    return folder.path(f"{name}/report.html")


def _facts(model: Model, name: str) -> dict[str, str]:
    return {
        "Model": f"{name} {model.settings.version}".strip(),
        "Family": model.family.name,
        "Made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
