"""A release's manifest.json."""

from datetime import datetime

from pydantic import BaseModel, computed_field

from draftset.gates.account import Account

FORMAT_VERSION = 1


class ModelFacts(BaseModel):
    """Sizes come from the model's config, and are None where it could not be had."""

    id: str
    version: str
    tokenizer: str
    trust_remote_code: bool
    family: str
    template_digest: str
    vocab_size: int | None
    hidden_size: int | None
    layers: int | None


class GpuHours(BaseModel):
    """Of launched servers, from when they got their GPUs, so loading counts."""

    held: float = 0
    generating: float = 0  # with a request in flight
    supervised_tokens: int = 0  # of the sound replies that they made

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share_generating(self) -> float:
        return self.generating / self.held if self.held else 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def supervised_tokens_per_gpu_hour(self) -> float:
        return self.supervised_tokens / self.held if self.held else 0

    def __add__(self, other: "GpuHours") -> "GpuHours":
        return GpuHours(
            held=self.held + other.held,
            generating=self.generating + other.generating,
            supervised_tokens=self.supervised_tokens + other.supervised_tokens,
        )

    def describe(self) -> str:
        digits = 0 if self.held >= 100 else 2 if self.held >= 0.1 else 4
        return (
            f"{self.held:,.{digits}f} GPU-hours, {self.share_generating:.0%} of them generating: "
            f"{self.supervised_tokens_per_gpu_hour:,.0f} supervised tokens per GPU-hour"
        )


class Provenance(BaseModel):
    draftset: str
    created: datetime
    model: ModelFacts
    servers: list[dict[str, object]]  # those that last generated, by an allow-list of fields
    seed: int
    validation: float
    gpu_hours: GpuHours | None = None  # over all the output's runs


class Part(BaseModel):
    """One dataset in the mix. The shares are among the datasets that have a budget."""

    token_budget: int
    supervised_tokens: int
    wanted_share: float
    actual_share: float
    ran_out: bool  # all its conversations are answered, and do not fill the budget


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    release: str
    partial: bool
    provenance: Provenance
    datasets: dict[str, Account]
    left_out: dict[str, str]  # datasets of the recipe that are not here, and why
    mix: dict[str, Part] = {}  # of the datasets with a budget, also those that are left out
    rows: dict[str, int]  # by split
    checksums: dict[str, str]  # SHA-256 by path in the release
