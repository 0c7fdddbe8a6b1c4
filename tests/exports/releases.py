"""Releases with rows that a test dictates, bad ones included, which no run would publish."""

from collections import Counter
from datetime import UTC, datetime
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq

from draftset.release.manifest import Manifest, ModelFacts, Provenance
from draftset.release.reader import ROW_SCHEMA, Release
from draftset.storage import Folder
from tests.report.accounts import account

MODEL = {
    "id": "acme/thinker",
    "version": "1",
    "tokenizer": "acme/thinker",
    "trust_remote_code": False,
    "family": "kimi_k2",
    "template_digest": "0",
    "vocab_size": 100,
    "hidden_size": 7168,
    "layers": 61,
}
_numbers = count()


def row(prompt, reply, dataset="chat"):
    number = next(_numbers)
    return {
        "id": f"row-{number}",
        "dataset": dataset,
        "sample_id": str(number),
        "sample": 0,
        "turn": 0,
        "input_ids": [*prompt, *reply],
        "loss_mask": [0] * len(prompt) + [1] * len(reply),
        "seq_len": len(prompt) + len(reply),
        "finish_reason": "stop",
        "exact": True,
    }


def manifest(datasets, release="r1", model=None, day=1, **fields):
    provenance = Provenance(
        draftset="1",
        created=datetime(2026, 3, day, tzinfo=UTC),
        model=ModelFacts(**MODEL | (model or {})),
        servers=[],
        seed=0,
        validation=0.1,
    )
    defaults = {"partial": False, "left_out": {}, "rows": {}, "checksums": {}}
    return Manifest(release=release, provenance=provenance, datasets=datasets, **defaults | fields)


def release_of(path, train, validation=(), **model):
    folder, checksums = Folder(path), {}
    for split, rows in {"train": train, "validation": validation}.items():
        name = f"data/{split}-00000.parquet"
        with folder.writing(name) as draft:
            pq.write_table(pa.Table.from_pylist(list(rows), ROW_SCHEMA), draft, row_group_size=3)
        checksums[name] = str([row["id"] for row in rows])
    counts = Counter(
        (row["dataset"], token)
        for row in train
        for token, supervised in zip(row["input_ids"], row["loss_mask"], strict=False)
        if supervised
    )
    schema = pa.schema({"dataset": pa.string(), "token": pa.int32(), "count": pa.int64()})
    counted = [{"dataset": d, "token": token, "count": n} for (d, token), n in counts.items()]
    with folder.writing("token_counts.parquet") as draft:
        pq.write_table(pa.Table.from_pylist(counted, schema), draft)
    datasets = {row["dataset"]: account() for row in (*train, *validation)}
    facts = manifest(datasets, model=model, checksums=checksums)
    folder.write("manifest.json", facts.model_dump_json().encode())
    return Release.open(folder)
