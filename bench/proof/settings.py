"""What one experiment is made of. Each field is a flag of `python -m bench.proof`."""

from dataclasses import dataclass
from pathlib import Path

ARMS = ("aimed", "generic", "recorded")  # the first is the one that the others are compared with
UNTRAINED = "untrained"
WORKLOADS = ("workload", "second")
DRAFT_TOKENS = 3


@dataclass(frozen=True)
class Settings:
    """A folder's results hold for these alone, so none may change when it is resumed."""

    workload: Path
    second: Path
    others: tuple[Path, ...] = ()
    gpu: bool = False
    arms: tuple[str, ...] = ARMS
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens: int = 24_000
    held_out: int = 48
    max_tokens: int = 128
    draft_vocab: int = 4096
    epochs: int = 3
    step_tokens: int = 200
    learning_rate: float = 2e-3
    layers: tuple[int, ...] = ()

    @property
    def dtype(self) -> str:
        """Most CPUs only emulate bfloat16, at a seventh of the speed."""
        return "bfloat16" if self.gpu else "float32"


ON_A_GPU = {
    "model": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "tokens": 500_000,
    "held_out": 500,
    "max_tokens": 512,
    "draft_vocab": 16_384,
    "epochs": 10,
    "step_tokens": 2000,
    "learning_rate": 5e-4,
}
