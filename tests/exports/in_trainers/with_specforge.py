"""Run SpecForge on an export, in the current folder: ASKED.json in, SEEN.json out."""

import json
import sys
from pathlib import Path

import torch
from specforge import cli
from specforge.algorithms.eagle3.model import OnlineEagle3Model
from specforge.application import resolve_run
from specforge.config import load_config
from specforge.core import loss
from specforge.data.prompt_builder import prepare_prompt_tasks
from specforge.modeling.target.target_head import TargetHead
from specforge.training.model_loading import resolve_draft_config
from transformers import AutoConfig

from bench.proof.target import Target

ON_A_CPU = ["training.attention_backend=sdpa", "model.torch_dtype=float32"]


def plan(words, model_id):
    """Its exit status. A plan names layers that the tiny model lacks, so it gets a deeper one."""
    AutoConfig.from_pretrained(model_id, num_hidden_layers=8).save_pretrained("deeper")
    return cli.main([*words[1:], "model.target_model_path=./deeper", "--plan"])


def load_rows(data):
    tasks = prepare_prompt_tasks(
        data.prompts_path,
        None,
        chat_template=data.chat_template,
        max_length=data.max_length,
        is_preformatted=data.is_preformatted,
        train_only_last_turn=data.train_only_last_turn,
        cache_dir=None,
        cache_key=None,
        num_proc=None,
    )
    return [task["payload"] for task in tasks]


def build_draft(config):
    provider = resolve_run(config).algorithm.providers.model
    return provider.build_draft(
        config, resolve_draft_config(config, provider=provider.draft_config)
    )


def as_batch(row, target, head):
    ids, mask = torch.tensor(row["input_ids"]), torch.tensor(row["loss_mask"])
    states = target.hidden_states(ids)[None]
    with torch.no_grad():
        logits = target.model.lm_head(target.model.model.norm(states[:, :, -1]))
    shifted_ids, logits, mask = head.preprocess(ids[None], logits, mask[None])
    return {
        "input_ids": shifted_ids,
        "attention_mask": torch.ones_like(shifted_ids),
        "target": logits,
        "loss_mask": mask,
        "hidden_states": states[:, :, :-1].flatten(2),
    }


def epoch_losses(draft, rows, model_id):
    target, head = Target(model_id, [0, 1, 2]), TargetHead(model_id)
    batches = [as_batch(row, target, head) for row in rows]
    model = OnlineEagle3Model(draft, length=3)
    optimizer = torch.optim.AdamW(draft.parameters(), lr=3e-3)

    def step(batch):
        total = sum(model(**batch)[0])
        total.backward()
        optimizer.step()
        optimizer.zero_grad()
        return total.item()

    return [sum(map(step, batches)) for _ in range(3)]


def main(asked):
    loss.LogSoftmaxLoss.apply = loss._compute_loss  # its own reference for its GPU kernel
    torch.manual_seed(0)
    exec(asked["draft_config_snippet"], {})

    words = asked["command"]
    config = load_config(words[3], words[4:] + ON_A_CPU)
    model_id = config.model.target_model_path
    rows, draft = load_rows(config.data), build_draft(config)
    return {
        "plans": [plan(command, model_id) for command in (words, *asked["documented"])],
        "rows": rows,
        "tokens": (draft.d2t + torch.arange(len(draft.d2t))).tolist(),
        "masked": draft.t2d.nonzero().flatten().tolist(),
        "losses": epoch_losses(draft, rows, model_id),
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
