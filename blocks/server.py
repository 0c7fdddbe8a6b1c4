"""The server block."""

from typing import Any

from prefect.blocks.core import Block
from pydantic import ConfigDict, Field, SecretStr, field_serializer, field_validator

from draftset.recipe.server import ServerSettings
from draftset.settings import as_list

# The form's labels, in its order. A field that is missing here comes last, under its own name.
_TITLES = {
    "urls": "Server URLs",
    "api_key": "API key",
    "urls_file": "File of server URLs",
    "backend": "Server to launch",
    "python": "Python to launch with",
    "ssh": "SSH hosts",
    "replicas": "Replicas",
    "gpus": "GPUs for each replica",
    "model_path": "Path of the weights",
    "args": "Launch flags",
    "env": "Launch environment",
    "port": "Port",
    "bind": "Listening address",
    "tunnel": "SSH tunnel",
    "slurm": "Slurm",
    "give_back_after": "Give GPUs back after a pause of",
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
    """Servers to attach to, or to launch. A recipe names it as `server.block`."""

    model_config = ConfigDict(extra="allow", frozen=False)
    _block_type_name = "Draftset Server"

    api_key: SecretStr = Field(
        default=SecretStr(""), description="Paste the server's key here, if it has one."
    )

    @field_validator("urls", "ssh", mode="before")
    @classmethod
    def _split(cls, names: Any) -> Any:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_serializer("urls", "ssh", when_used="json")
    def _join(self, names: str | list[str]) -> str:
        """As the form holds them, so that a block saved from Python can be edited there."""
        return ", ".join(as_list(names))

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
        fields["ssh"] = {
            "type": "string",
            "default": "",
            "description": "Launch on this host, as `ssh` knows it, instead of here. Put a comma "
            "or a line break between several.",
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
