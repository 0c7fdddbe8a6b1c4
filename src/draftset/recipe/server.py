"""The `server` section."""

from typing import Annotated, Literal, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from draftset.settings import Seconds, Settings, as_list

ProbeName: TypeAlias = Literal["model", "reasoning", "tools", "prompt"]


def base_url(url: str) -> str:
    """A server's root, whether or not it was written with /v1."""
    parts = urlsplit(url.strip())
    if "@" in url or parts.query:
        raise ValueError("a URL may hold no password or query: name the key with `api_key_env`")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL such as http://gpu-box.example:30000")
    return parts.geturl().rstrip("/").removesuffix("/v1")


class ServerSettings(Settings):
    """Servers to attach to, one to launch, or both. With neither, the embedded engine runs."""

    urls: Annotated[
        list[Annotated[str, AfterValidator(base_url)]],
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = []
    """Running servers or routers. They are never stopped."""

    python: str = ""
    """Launch SGLang with this Python interpreter."""
    ssh: str = ""
    """Launch on this host, as `ssh` knows it, instead of here."""
    model_path: str = ""
    """Where the launched server finds the weights. By default, `model.id`."""
    args: str = ""
    """Further SGLang flags. The parser flags, host, port and API key are added for you."""

    api_key_env: str = ""
    """The environment variable that holds the API key."""
    engine: Literal["auto", "chat", "native"] = "auto"
    """How token ids are obtained. `auto` lets the probes choose."""
    concurrency: int | None = Field(default=None, ge=1)
    """A ceiling on requests in flight per server. Below it, draftset follows the server's load."""
    start_timeout: Seconds = 3600
    """How long a server may take to load."""
    request_timeout: Seconds | None = None
    """When a request counts as hung. By default five minutes plus half a second a token."""
    outage_timeout: Seconds = 1800
    """How long the run waits when every server is away."""
    ignore_probes: list[ProbeName] = []
    """Probes whose failure does not stop the run. The gates still apply."""

    @property
    def launches(self) -> bool:
        return bool(self.python)
