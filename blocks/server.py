"""The server block."""

from prefect.blocks.core import Block
from pydantic import ConfigDict, Field, SecretStr

from draftset.recipe.server import ServerSettings


class DraftsetServer(Block, ServerSettings):
    """SGLang servers to attach to, or one to launch. A recipe names it as `server.block`."""

    model_config = ConfigDict(extra="allow", frozen=False)
    _block_type_name = "Draftset Server"

    api_key: SecretStr = Field(default=SecretStr(""), description="The server's API key.")
