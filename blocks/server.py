"""The server block."""

from typing import Any

from prefect.blocks.core import Block
from pydantic import ConfigDict, Field, SecretStr, field_serializer, field_validator

from draftset.recipe.server import ServerSettings

# The form's labels, in its order. A field that is missing here comes last, under its own name.
_TITLES = {
    "urls": "Server URLs",
    "api_key": "API key",
    "backend": "Server to launch",
    "python": "Python to launch with",
    "ssh": "SSH host",
    "model_path": "Path of the weights",
    "args": "Launch flags",
    "env": "Launch environment",
    "port": "Port",
    "bind": "Listening address",
    "tunnel": "SSH tunnel",
    "unit": "systemd unit",
    "unit_scope": "Unit's scope",
    "unit_before": "Unit before a run",
    "unit_after": "Unit after a run",
    "engine": "Engine",
    "concurrency": "Most requests per server",
    "slots": "Slots, if the server cannot tell",
    "start_timeout": "Start timeout",
    "request_timeout": "Request timeout",
    "outage_timeout": "Outage timeout",
    "ignore_probes": "Probes to ignore",
    "api_key_env": "Variable to read the key from",
}


class DraftsetServer(Block, ServerSettings):
    """Servers to attach to, or one to launch. A recipe names it as `server.block`."""

    model_config = ConfigDict(extra="allow", frozen=False)
    _block_type_name = "Draftset Server"

    api_key: SecretStr = Field(
        default=SecretStr(""), description="Paste the server's key here, if it has one."
    )

    @field_validator("urls", mode="before")
    @classmethod
    def _split_urls(cls, urls: Any) -> Any:
        return urls.replace(",", " ").split() if isinstance(urls, str) else urls

    @field_serializer("urls", when_used="json")
    def _join_urls(self, urls: list[str]) -> str:
        """As the form holds them, so that a block saved from Python can be edited there."""
        return ", ".join(urls)

    @classmethod
    def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
        """The UI draws its form from this, and Prefect masks the `secret_fields`."""
        schema = super().model_json_schema(*arguments, **options)
        fields = schema["properties"]
        fields["urls"] = {
            "type": "string",
            "default": "",
            "description": "Running servers or routers, such as http://gpu-box.example:30000. "
            "Put a comma or a line break between several. To launch a server instead, see below.",
        }
        # People paste the key itself here. Left out of the schema, it would not be saved at all.
        fields["api_key_env"] |= {
            "format": "password",
            "description": "Only if the key is not given above: the name of an environment "
            "variable that holds it, on the machine that runs draftset.",
        }
        schema["secret_fields"] = [*schema["secret_fields"], "api_key_env"]
        for position, name in enumerate(_TITLES, start=-len(_TITLES)):
            fields[name] |= {"title": _TITLES[name], "position": position}
        return schema
