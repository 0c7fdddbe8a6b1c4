"""A release's manifest.json."""

from datetime import datetime

from pydantic import BaseModel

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


class Provenance(BaseModel):
    draftset: str
    created: datetime
    model: ModelFacts
    servers: list[dict[str, object]]  # those that last generated, by an allow-list of fields
    seed: int
    validation: float


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    release: str
    partial: bool
    provenance: Provenance
    datasets: dict[str, Account]
    left_out: dict[str, str]  # datasets of the recipe that are not here, and why
    rows: dict[str, int]  # by split
    checksums: dict[str, str]  # SHA-256 by path in the release
