"""Making an export, and reading it back without draftset's code."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from draftset.exports.export import export
from draftset.recipe.export import ExportSettings
from draftset.storage import Folder

TRAINERS = ["speculators", "specforge", "torchspec"]


def run(release, to, format="speculators", **settings):
    return export(release, ExportSettings(format=format, **settings), Folder(to))


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def rows(folder):
    """Of any trainer's export, training rows first."""
    if (folder / "state.json").exists():
        files = json.loads((folder / "state.json").read_text())["_data_files"]
        streams = [pa.ipc.open_stream((folder / file["filename"]).read_bytes()) for file in files]
        return [row for stream in streams for row in stream.read_all().to_pylist()]
    if (folder / "train.jsonl").exists():
        return lines(folder / "train.jsonl") + lines(folder / "validation.jsonl")
    tables = [pq.read_table(folder / f"{split}.parquet") for split in ("train", "validation")]
    return pa.concat_tables(tables).to_pylist()


def draft_tokens(folder):
    """The vocabulary of a speculators export, once its two files are seen to agree."""
    (d2t,) = [np.load(path) for path in folder.glob("d2t-*.npy")]
    tokens = (d2t + np.arange(len(d2t))).tolist()
    assert np.flatnonzero(np.load(folder / f"t2d-{len(d2t)}.npy")).tolist() == tokens
    return tokens


def visible(folder: Path):
    paths = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    return sorted(path for path in paths if not path.startswith("."))
