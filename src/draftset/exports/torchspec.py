"""TorchSpec reads token ids from Parquet. It takes any JSON Lines file for conversations."""

import pyarrow.parquet as pq

from draftset.exports import torch_file
from draftset.exports.destination import Staging
from draftset.exports.rows import Rows
from draftset.exports.trainer import Start, Trainer, Training
from draftset.release.reader import ROW_SCHEMA, SPLITS

_FIRST = (
    "First write torchspec.yaml. It describes the draft, your cluster, and the inference\n"
    "servers that the trainer starts for hidden states."
)


def _write_rows(rows: Rows, files: Staging) -> None:
    for split in SPLITS:
        path = files.file(f"{split}.parquet")
        with pq.ParquetWriter(path, ROW_SCHEMA, compression="zstd") as writer:
            for batch in rows.batches(split):
                writer.write_batch(batch)


def _finish(training: Training, files: Staging) -> Start:
    validation = (
        f"{training.folder}/validation.parquet" if training.tally.rows["validation"] else "null"
    )
    command = [
        ["python", "-m", "torchspec.train_entry", "--config", "torchspec.yaml"],
        [f"model.target_model_path={training.model.id}"],
        [f"dataset.train_data_path={training.folder}/train.parquet"],
        [f"dataset.eval_data_path={validation}"],
        ["dataset.defer_tokenization=false"],
        [f"training.max_seq_length={training.settings.max_length or training.tally.longest}"],
    ]
    if training.model.trust_remote_code:
        command[1].append("model.trust_remote_code=true")
    notes = []
    if training.vocabulary:
        maps = {"d2t": training.vocabulary.d2t, "t2d": training.vocabulary.t2d}
        torch_file.save(files.file("vocab_mapping.pt"), maps)
        notes.append(
            "TorchSpec does not read vocab_mapping.pt. "
            + (
                "Set model.initial_draft_model_path and model.keep_initial_vocab_mapping=true."
                if training.settings.vocab_from
                else f"Give the draft a draft_vocab_size of {len(training.vocabulary)}, "
                "and it counts."
            )
        )
    return Start(command, notes, _FIRST)


TRAINER = Trainer(_write_rows, _finish)
