"""SpecForge reads one JSON Lines file and a torch-saved map, and starts from a YAML config."""

from typing import Any

import msgspec
import yaml

from draftset.exports import torch_file
from draftset.exports.destination import Staging
from draftset.exports.rows import Rows, as_arrays
from draftset.exports.trainer import Start, Trainer, Training
from draftset.release.reader import SPLITS

_DERIVED_VOCAB = 32_000  # in the draft config that it derives from the model's
_LARGEST_VOCAB = 131_072  # that its loss kernel takes
_MAP, _CONFIG = "vocab_mapping.pt", "specforge.yaml"
_FIRST = (
    "The trainer starts its own SGLang server for hidden states. For that, first install\n"
    "mooncake-transfer-engine, and run scripts/apply_sglang_spec_capture_patch.sh of SpecForge."
)


def _write_rows(rows: Rows, files: Staging) -> None:
    for split in SPLITS:
        with files.file(f"{split}.jsonl").open("wb") as file:
            for batch in rows.batches(split):
                columns = as_arrays(batch["input_ids"]), as_arrays(batch["loss_mask"])
                for row_id, ids, mask in zip(batch["id"].to_pylist(), *columns, strict=True):
                    row = {"id": row_id, "input_ids": ids.tolist(), "loss_mask": mask.tolist()}
                    file.write(msgspec.json.encode(row) + b"\n")


def _finish(training: Training, files: Staging) -> Start:
    files.file(_CONFIG).write_text(yaml.safe_dump(_config(training), sort_keys=False))
    command = [
        ["specforge", "train"],
        ["--config", f"{training.folder}/{_CONFIG}"],
        [f"data.prompts_path={training.folder}/train.jsonl"],
        [f"data.max_length={_length(training)}"],
    ]
    notes = [f"{_CONFIG} runs the model on GPU 0 and trains on GPU 1."]
    if not training.vocabulary:
        notes.append("Add model.vocab_mapping_path: the release cannot size a vocabulary.")
        return Start(command, notes, _FIRST)
    torch_file.save(
        files.file(_MAP), {"d2t": training.vocabulary.d2t, "t2d": training.vocabulary.t2d}
    )
    command.append([f"model.vocab_mapping_path={training.folder}/{_MAP}"])
    if len(training.vocabulary) != _DERIVED_VOCAB:
        command.append(["model.draft_model_config=./draft.json"])
        notes.append(
            f"SpecForge derives only drafts of {_DERIVED_VOCAB:,} tokens. Write a draft.json with "
            f"draft_vocab_size {len(training.vocabulary)} first, as docs/training.md shows."
        )
    if len(training.vocabulary) > _LARGEST_VOCAB:
        notes.append(f"Its loss refuses a vocabulary above {_LARGEST_VOCAB:,}: choose a smaller.")
    if training.settings.vocab_from:
        notes.append("To start from that draft's weights, add model.draft_checkpoint_path=FOLDER.")
    return Start(command, notes, _FIRST)


def _length(training: Training) -> int:
    return training.settings.max_length or training.tally.longest


def _config(training: Training) -> dict[str, Any]:
    """Token ids are read only in online training, which needs a deployment to be spelled out."""
    return {
        "model": {
            "target_model_path": training.model.id,
            "trust_remote_code": training.model.trust_remote_code,
            "vocab_mapping_path": _MAP if training.vocabulary else "",
        },
        "data": {"prompts_path": "train.jsonl", "max_length": _length(training)},
        "training": {"strategy": "eagle3"},
        "deployment": {
            "mode": "disaggregated",
            "trainer": {"nproc_per_node": 1},
            "disaggregated": {
                "backend": "mooncake",
                "control_dir": "output/control",
                "managed_local": {
                    "capture_servers": [{"port": 30000, "cuda_visible_devices": ["0"]}],
                    "trainer_cuda_visible_devices": ["1"],
                },
            },
        },
    }


TRAINER = Trainer(_write_rows, _finish, default_vocab=_DERIVED_VOCAB)
