"""The target model's hidden states, which in real training come from an inference server."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


class Target:
    def __init__(
        self,
        model_id: str,
        layers: list[int],
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`layers` counts the embeddings as 0."""
        self.model = AutoModelForCausalLM.from_pretrained(model_id, dtype=dtype).to(device)
        self.layers = layers
        self.model.model.norm.register_forward_pre_hook(self._keep_last_layer)

    @torch.no_grad()
    def hidden_states(self, input_ids: torch.Tensor) -> torch.Tensor:
        """[tokens, 4, hidden]: the three chosen layers, then the last one, all before any norm."""
        inputs = input_ids[None].to(self.model.device)
        states = self.model.model(inputs, output_hidden_states=True, use_cache=False).hidden_states
        states = [*states[:-1], self._last_layer]
        return torch.stack([states[layer] for layer in (*self.layers, -1)], dim=2)[0].cpu()

    def store_hidden_states(self, export: Path) -> None:
        """For each row that lacks them, where `speculators generate-offline-data` puts them."""
        from datasets import load_from_disk
        from safetensors.torch import save_file

        (folder := export / "hidden_states").mkdir(exist_ok=True)
        for number, row in enumerate(load_from_disk(export)):
            if not (file := folder / f"hs_{number}.safetensors").exists():
                ids, partial = row["input_ids"], folder / "partial"
                save_file({"token_ids": ids, "hidden_states": self.hidden_states(ids)}, partial)
                partial.rename(file)

    def _keep_last_layer(self, _: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        self._last_layer = inputs[0]
