"""The target model's hidden states, which in real training come from an inference server."""

import torch
from transformers import AutoModelForCausalLM


class Target:
    def __init__(self, model_id: str, layers: list[int], device: str = "cpu") -> None:
        """`layers` counts the embeddings as 0."""
        self.model = AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32).to(device)
        self.layers = layers
        self.model.model.norm.register_forward_pre_hook(self._keep_last_layer)

    @torch.no_grad()
    def hidden_states(self, input_ids: torch.Tensor) -> torch.Tensor:
        """[tokens, 4, hidden]: the three chosen layers, then the last one before its norm."""
        inputs = input_ids[None].to(self.model.device)
        states = self.model.model(inputs, output_hidden_states=True, use_cache=False).hidden_states
        stacked = torch.stack([*(states[layer] for layer in self.layers), self._last_layer], dim=2)
        return stacked[0].cpu()

    @torch.no_grad()
    def likeliest(self, hidden_states: torch.Tensor) -> torch.Tensor:
        """The token that the model ranks first after each position, of its whole vocabulary."""
        last_layer = hidden_states[:, -1].to(self.model.device)
        return self.model.lm_head(self.model.model.norm(last_layer)).argmax(-1).cpu()

    def _keep_last_layer(self, _: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        self._last_layer = inputs[0]
