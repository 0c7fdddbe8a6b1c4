"""The `output` section."""

from pydantic import Field, field_validator

from draftset.recipe.export import ExportSettings
from draftset.settings import Settings, Share


class OutputSettings(Settings):
    """Where the store and the releases go."""

    path: str = Field(default="out", min_length=1)
    """A folder, relative to the recipe, or an `s3://` URL."""
    endpoint_url: str = ""
    """The S3 endpoint, if it is not Amazon's. It also serves `s3://` sources."""
    block: str = ""
    """A storage block that gives the path, endpoint and keys. Keys written here win over it."""
    validation: Share = 0.1
    """The share of conversations set aside for validation."""
    keep_releases: int | None = Field(default=None, ge=1)
    """Remove older releases beyond this many, each with its whole `exports/<release>` folder. The
    latest always stays. The last one before a large drop stays for 30 days."""
    drop_unused: bool = False
    """After each release, remove the stored replies that neither the recipe nor a kept release
    uses, as `draftset compact --drop-unused` does."""
    exports: list[ExportSettings] = []
    """Exports to make of each release."""

    @field_validator("endpoint_url")
    @classmethod
    def _holds_no_password(cls, url: str) -> str:
        if "@" in url:
            raise ValueError("a URL may hold no password: use AWS_ACCESS_KEY_ID or a storage block")
        return url

    @field_validator("exports")
    @classmethod
    def _have_folders_of_their_own(cls, exports: list[ExportSettings]) -> list[ExportSettings]:
        if len({export.to or export.format for export in exports}) < len(exports):
            raise ValueError("two exports would replace each other: give each its own `to`")
        return exports
