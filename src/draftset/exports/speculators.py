"""speculators reads a folder in the form of Hugging Face's `save_to_disk`."""

import json
import shlex
from itertools import count

import numpy as np
import pyarrow as pa
import xxhash

from draftset.exports.destination import Staging
from draftset.exports.rows import Rows, Tally
from draftset.exports.trainer import Start, Trainer, Training
from draftset.release.reader import ROW_SCHEMA, SPLITS
from draftset.wording import counted

_DATA = "data-00000-of-00001.arrow"
_DEFAULT_RATIO = 0.9
_DEFAULT_LENGTH = 8192
_ATTENTION_BLOCK = 128


def _write_rows(rows: Rows, files: Staging) -> None:
    state, fingerprint = files.file("state.json"), xxhash.xxh3_64()
    with files.file(_DATA).open("wb") as file, pa.ipc.new_stream(file, ROW_SCHEMA) as writer:
        for split in SPLITS:  # it validates on the last rows
            for batch in rows.batches(split):
                writer.write_batch(batch)
                fingerprint.update(batch.serialize())
    description = {
        "_data_files": [{"filename": _DATA}],
        "_fingerprint": fingerprint.hexdigest(),  # `datasets` keys its caches by this
        "_format_columns": ["input_ids", "loss_mask", "seq_len"],
        "_format_kwargs": {},
        "_format_type": "torch",
        "_output_all_columns": False,
        "_split": None,
    }
    state.write_text(json.dumps(description, indent=2))
    files.file("dataset_info.json").write_text("{}")


def _finish(training: Training, files: Staging) -> Start:
    command = [
        ["speculators", "train"],
        ["--verifier-name-or-path", training.model.id],
        ["--data-path", training.folder],
        ["--total-seq-len", str(_batch_length(training))],
    ]
    if training.model.trust_remote_code:
        command[1].append("--trust-remote-code")
    if training.tally.rows["validation"]:
        command.append(["--train-data-ratio", exact_ratio(training.tally)])
    if training.vocabulary:
        for name, array in {"d2t": training.vocabulary.d2t, "t2d": training.vocabulary.t2d}.items():
            with files.file(f"{name}-{len(training.vocabulary)}.npy").open("wb") as file:
                np.save(file, array)
        command.append(["--draft-vocab-size", str(len(training.vocabulary))])
    notes = [_rows_across_the_cut(training.tally)]
    if training.settings.vocab_from:
        notes.append("To start from that draft's weights too, add --from-pretrained FOLDER.")
    return Start(command, notes, _hidden_state_server(training))


def _hidden_state_server(training: Training) -> str:
    launch = ["python", "speculators/scripts/launch_vllm.py", training.model.id]
    launch += ["--", "--port", "8000"] + ["--trust-remote-code"] * training.model.trust_remote_code
    return (
        "The trainer takes hidden states from a vLLM server, which must be running first.\n"
        "Start it on other GPUs, with the script in speculators' repository:\n\n"
        + shlex.join(launch)
    )


def exact_ratio(tally: Tally) -> str:
    """The shortest ratio at which speculators' cut, int(rows * ratio), is our own."""
    train, total = tally.rows["train"], tally.rows.total()
    ratios = (round((train + 0.5) / total, places) for places in count(1))
    return np.format_float_positional(next(r for r in ratios if int(total * r) == train))


def _batch_length(training: Training) -> int:
    """Rows are packed into batches of this length, so short rows are no reason to lower it."""
    length = training.settings.max_length or max(training.tally.longest, _DEFAULT_LENGTH)
    return length + -length % _ATTENTION_BLOCK


def _rows_across_the_cut(tally: Tally) -> str:
    leaked = int(tally.rows.total() * _DEFAULT_RATIO) - tally.rows["train"]
    if not tally.rows["validation"]:
        return f"With no validation rows here, speculators validates on the last {-leaked:,}."
    if not leaked:
        return "speculators validates on the last tenth, and no row crosses that cut."
    crossing = counted(leaked, "validation row") if leaked > 0 else counted(-leaked, "training row")
    return (
        f"speculators validates on the last tenth, and {crossing} would cross that cut. "
        "With the ratio below, none does."
    )


TRAINER = Trainer(_write_rows, _finish)
