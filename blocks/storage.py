"""The storage block."""

from prefect.blocks.core import Block
from pydantic import Field, SecretStr


class DraftsetStorage(Block):
    """Where the store and the releases go. A recipe names it as `output.block`."""

    _block_type_name = "Draftset Storage"

    path: str = Field(default="", description="An s3:// URL, or a folder's absolute path.")
    endpoint_url: str = Field(default="", description="The S3 endpoint, if it is not Amazon's.")
    access_key_id: SecretStr = Field(
        default=SecretStr(""), description="Leave it empty to use the machine's own AWS keys."
    )
    secret_access_key: SecretStr = Field(default=SecretStr(""), description="The key's secret.")
