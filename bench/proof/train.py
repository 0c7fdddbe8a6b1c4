"""Train one EAGLE-3 draft on an export. It runs in the trainers' environment.

The reader, model, loss and optimizers are speculators'. The loop is ours, because `speculators
train` packs rows by their whole length: an arm with longer prompts would get more steps.
"""

import json
import random
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from speculators.models.eagle3 import Eagle3DraftModel
from speculators.models.eagle3.data import shift_batch
from speculators.train.cli import build_draft_model, parse_vocab_mappings, set_seed
from speculators.train.config import TrainConfig
from speculators.train.data import ArrowDataset, CollateFn
from speculators.train.optimizers import build_optimizers
from speculators.train.trainer import TrainerConfig
from transformers import get_linear_schedule_with_warmup

from bench.proof.settings import DRAFT_TOKENS
from bench.proof.target import Target


def speculators_options(job: Namespace) -> Namespace:
    """The defaults of `speculators train`, but for the parts that are slow or missing on a CPU."""
    flags = [
        *("--verifier-name-or-path", job.model, "--data-path", job.export),
        *("--draft-vocab-size", job.draft_vocab, "--ttt-steps", DRAFT_TOKENS),
        *("--lr", job.learning_rate, "--full-attention-indices", 0),
        *("--draft-attn-impl", "sdpa", "--loss-implementation", "eager"),
        *("--optimizer", "adamw"),  # Muon works in bfloat16
        *(("--target-layer-ids", *job.layers) if job.layers else ()),
    ]
    return Namespace(**TrainConfig.resolve([str(flag) for flag in flags]).flatten())


def rows_within(rows: ArrowDataset, tokens: int, of_a_row: int) -> list[int]:
    """How many supervised tokens to take of each row, so that they come to exactly `tokens`."""
    ends = np.cumsum([min(of_a_row, int(row["loss_mask"].sum())) for row in rows.data])
    if ends[-1] < tokens:
        sys.exit(f"This export has {ends[-1]:,} supervised tokens, and {tokens:,} are needed.")
    return np.diff([0, *ends[ends < tokens], tokens]).tolist()


def batches(rows: ArrowDataset, taken: list[int], job: Namespace) -> Iterator[list[dict]]:
    def sample(number: int) -> dict:
        whole = rows[number]
        mask = whole["loss_mask"].bool()
        return whole | {"loss_mask": mask & (mask.cumsum(0) <= taken[number])}

    shuffle = random.Random(job.seed).sample
    order = [number for _ in range(job.epochs) for number in shuffle(range(len(taken)), len(taken))]
    if len(order) < job.steps:
        sys.exit("A step would have no row. Raise --step-tokens above a reply's length.")
    for numbers in np.array_split(order, job.steps):
        yield [sample(number) for number in numbers.tolist()]


def train(draft: Eagle3DraftModel, options: Namespace, job: Namespace) -> dict:
    dtype, export = getattr(torch, job.dtype), Path(job.export)
    rows = ArrowDataset(0, job.export, on_missing="raise", hidden_states_dtype=dtype)
    taken = rows_within(rows, job.tokens, job.max_tokens)  # the evaluation goes no further
    Target(job.model, draft.target_layer_ids, job.device, dtype).store_hidden_states(export)

    step_options, _ = draft.get_trainer_kwargs(**vars(options))
    defaults = TrainerConfig(options.lr, job.epochs, "", optimizer=options.optimizer)
    optimizers = build_optimizers(draft, defaults)
    schedules = [get_linear_schedule_with_warmup(o, job.steps // 20, job.steps) for o in optimizers]
    losses, supervised = [], 0
    for samples in batches(rows, taken, job):
        length = sum(len(sample["input_ids"]) - 1 for sample in samples)
        batch = CollateFn(length, draft.hidden_size, dtype=dtype, preprocess=shift_batch)(samples)
        batch = {
            key: value.to(job.device) for key, value in batch.items() if torch.is_tensor(value)
        }
        with torch.autocast(job.device, dtype, enabled=dtype != torch.float32):
            _, loss, _ = draft(**batch, **step_options)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(draft.parameters(), 1.0)
        for stepper in (*optimizers, *schedules):
            stepper.step()
        draft.zero_grad()
        losses.append(loss.item())
        supervised += int(batch["loss_mask"].sum())
    return {"rows": len(taken), "supervised_tokens": supervised // job.epochs, "losses": losses}


def main(job: Namespace) -> None:
    options = speculators_options(job)
    set_seed(job.seed)
    d2t, t2d, size = parse_vocab_mappings(options)
    draft = build_draft_model(options, Eagle3DraftModel, t2d, d2t, size).to(job.device)
    training = train(draft, options, job) if job.steps else {}
    draft.to(getattr(torch, job.dtype)).save_pretrained(job.draft)
    Path(job.draft, "training.json").write_text(json.dumps(training))


if __name__ == "__main__":
    main(Namespace(**json.loads(sys.argv[1])))
