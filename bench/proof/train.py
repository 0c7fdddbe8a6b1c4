"""Train speculators' EAGLE-3 head on each arm, and score it. Runs in the trainers' environment.

python -m bench.proof.train EXPERIMENT.json RESULTS.json
"""

import json
import random
import sys
from collections import Counter
from pathlib import Path

import torch
from speculators.models.eagle3 import Eagle3DraftModel
from speculators.models.eagle3.data import shift_batch
from speculators.models.utils import resolve_target_layer_ids
from speculators.train.cli import create_transformer_layer_config
from speculators.train.data import CollateFn
from speculators.train.vocab_mapping import build_vocab_mappings_from_distribution
from transformers import get_linear_schedule_with_warmup

from bench.proof.target import Target

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DRAFT_TOKENS = 3
LEARNING_RATE = 1e-3
STEP_OPTIONS, _ = Eagle3DraftModel.get_trainer_kwargs(
    loss_fn="kl_div", loss_implementation="eager", ttt_steps=DRAFT_TOKENS, ttt_step_loss_decay=1.0
)

Row = dict[str, list[int]]  # prompt, reply
Sample = dict[str, torch.Tensor]


def sample_of(row: Row, hidden_states: torch.Tensor) -> Sample:
    """As speculators' ArrowDataset gives it."""
    positions = torch.arange(len(hidden_states))
    return {
        "input_ids": ids_of(row),
        "loss_mask": positions >= len(row["prompt"]),
        "hidden_states": hidden_states[:, :-1].flatten(1).bfloat16(),
        "verifier_last_hidden_states": hidden_states[:, -1].bfloat16(),
        "lengths": torch.tensor([len(positions)]),
        "position_ids": positions,
    }


def ids_of(row: Row) -> torch.Tensor:
    return torch.tensor(row["prompt"] + row["reply"])


def batch_of(sample: Sample) -> Sample:
    length, width = sample["verifier_last_hidden_states"].shape
    batch = CollateFn(length - 1, width, dtype=torch.float32, preprocess=shift_batch)([sample])
    return {key: value.to(DEVICE) for key, value in batch.items() if torch.is_tensor(value)}


def new_draft(model: str, counts: Counter[int], size: int) -> Eagle3DraftModel:
    """With the defaults of `speculators train`, but for attention that runs on a CPU."""
    config = create_transformer_layer_config(model, 1, "llama", None, 2048, [0])
    d2t, t2d = build_vocab_mappings_from_distribution(counts, size, config.vocab_size)
    draft = Eagle3DraftModel.from_training_args(
        config,
        t2d=t2d,
        d2t=d2t,
        draft_vocab_size=size,
        verifier_name_or_path=model,
        ttt_steps=DRAFT_TOKENS,
        norm_before_residual=True,
        norm_before_fc=True,
        norm_output=True,
        draft_attn_impl="sdpa",
    )
    return draft.to(DEVICE)


def train(draft: Eagle3DraftModel, samples: list[Sample], epochs: int, seed: int) -> None:
    shuffle = random.Random(seed).sample
    order = [sample for _ in range(epochs) for sample in shuffle(samples, len(samples))]
    weights = [weight for weight in draft.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(order) // 20, len(order))
    for sample in order:
        _, loss, _ = draft(**batch_of(sample), **STEP_OPTIONS)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.no_grad()
def accuracies(draft: Eagle3DraftModel, held_out: list[tuple[Sample, torch.Tensor]]) -> list[float]:
    """How often the first 1, 2 and 3 draft tokens are all the target's own first choice.

    speculators' own figure asks only for the target's first choice within the draft vocabulary.
    """
    right, total = torch.zeros(DRAFT_TOKENS), torch.zeros(DRAFT_TOKENS)
    for sample, likeliest in held_out:
        proposals, _, _ = draft(**batch_of(sample), **STEP_OPTIONS)
        # The batch is shifted by one. What follows the row's last token is no part of the reply.
        expected, in_reply = likeliest[1:-1], sample["loss_mask"][1:-1]
        so_far = in_reply
        for step, proposal in enumerate(proposals):
            reach = len(expected) - step
            tokens = (proposal + draft.d2t[proposal])[0, :reach].cpu()
            so_far = so_far[:reach] & (tokens == expected[step:])
            right[step] += so_far.sum()
            total[step] += in_reply[:reach].sum()
    return (right / total).tolist()


def main(experiment: dict) -> dict[str, list[list[float]]]:
    model, arms = experiment["model"], experiment["arms"]
    target = Target(model, resolve_target_layer_ids(None, model), DEVICE)
    held_out = []
    for row in experiment["held_out"]:
        states = target.hidden_states(ids_of(row))
        held_out.append((sample_of(row, states), target.likeliest(states)))
    # One vocabulary from both arms, so that neither gains by it.
    counts = Counter(token for rows in arms.values() for row in rows for token in row["reply"])
    results = {arm: [] for arm in arms}
    for arm, rows in arms.items():
        samples = [sample_of(row, target.hidden_states(ids_of(row))) for row in rows]
        for seed in range(experiment["seeds"]):
            torch.manual_seed(seed)
            draft = new_draft(model, counts, experiment["draft_vocab"])
            train(draft, samples, experiment["epochs"], seed)
            results[arm].append(accuracies(draft.eval(), held_out))
            print(f"{arm}, seed {seed}: {results[arm][-1][0]:.1%}", file=sys.stderr, flush=True)
    return results


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
