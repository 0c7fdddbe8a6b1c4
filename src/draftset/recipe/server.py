"""The `server` section."""

import ipaddress
import re
import shlex
from typing import Annotated, Literal, TypeAlias
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from draftset.recipe.slurm import SlurmSettings
from draftset.settings import Seconds, Settings, as_list

ProbeName: TypeAlias = Literal[
    "health", "model", "reasoning", "tools", "prompt", "sampling", "weights"
]


def base_url(url: str) -> str:
    """A server's root, whether or not it was written with /v1."""
    parts = urlsplit(url.strip())
    if "@" in url or parts.query:
        raise ValueError("a URL may hold no password or query: name the key with `api_key_env`")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not a URL such as http://gpu-box.example:30000")
    return parts.geturl().rstrip("/").removesuffix("/v1")


# Flags that `args` may not hold, and what to write instead.
_RESERVED_FLAGS = {
    "--api-key": "a command line is public, so name the key with `api_key_env`",
    "--admin-api-key": "a command line is public, so put it in a file for SGLang's --config",
    "--hf-token": "a command line is public, so log in on the box with `hf auth login`",
    "--host": "use the key `bind`",
    "--port": "use the key `port`",
    "--model-path": "use the key `model_path`",
}


def split_args(args: str) -> list[str]:
    """As a shell would, so that a command pasted with its trailing backslashes works."""
    return shlex.split(re.sub(r"\\\n|(?<=\s)\\(?=\s)", "", args))


def flag_of(word: str) -> str:
    """Without its value. vLLM takes _ for - in a flag."""
    return word.partition("=")[0].replace("_", "-")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("write one line, with no control characters")
    return text


def _launch_flags(args: str) -> str:
    try:
        words = split_args(args)
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}: quote as you would in a shell") from error
    for word in words:
        flag = flag_of(_one_line(word))
        for reserved, fix in _RESERVED_FLAGS.items():
            # A server also takes a flag's beginning for the flag.
            if len(flag) > len("--") and reserved.startswith(flag):
                raise ValueError(f"leave out {reserved}: {fix}")
    return args


def _ssh_hosts(written: object) -> str | list[str]:
    """One host is text, however it was written."""
    items = written if isinstance(written, list) else [written] if written else []
    if not all(isinstance(host, str | int) and host for host in items):
        raise ValueError("write a host, or a list such as [a.example, b.example]")
    hosts = [str(host) for host in items]
    for host in hosts:
        if host.startswith("-") or " " in _one_line(host):
            raise ValueError(
                "write one host, such as me@gpu-box.example, or a list in brackets; "
                "options go in ~/.ssh/config"
            )
        if hosts.count(host) > 1:
            raise ValueError(f"{host} is there twice: for several servers on it, use `replicas`")
    return hosts if len(hosts) > 1 else "".join(hosts)


def _ip_address(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address))
    except ValueError as error:
        raise ValueError(f"{address!r} is not an address such as 127.0.0.1 or 0.0.0.0") from error


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not a variable's name such as CUDA_VISIBLE_DEVICES")
    return name


def _service_name(name: str) -> str:
    if not re.fullmatch(r"(\w[\w.@:-]{0,200})?", name, re.ASCII):
        raise ValueError(f"{name!r} is not a unit's name such as sglang-kimi.service")
    return name and name.removesuffix(".service") + ".service"


_Line = Annotated[str, AfterValidator(_one_line)]


class ServerSettings(Settings):
    """Servers to attach to, one to launch, or both. With neither, the embedded engine runs."""

    urls: Annotated[
        list[Annotated[str, AfterValidator(base_url)]],
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = []
    """Running servers or routers. They are never stopped."""
    urls_file: _Line = ""
    """A file of such URLs, one to a line. It is read again during the run, for servers that
    someone else scales."""

    backend: Literal["sglang", "vllm"] = "sglang"
    """The kind of server to launch. One that is attached to may be either."""
    python: _Line = ""
    """Launch the server with this Python interpreter."""
    ssh: Annotated[str | list[str], BeforeValidator(_ssh_hosts)] = ""
    """Launch on this host or these hosts, as `ssh` knows them, instead of here."""
    model_path: _Line = ""
    """Where the launched server finds the weights. By default, `model.id`."""
    args: Annotated[str, AfterValidator(_launch_flags)] = ""
    """Further flags for the server. The parser flags, host, port and API key are added for you."""
    env: dict[Annotated[str, AfterValidator(_variable_name)], _Line] = {}
    """Environment variables for the launched server, such as `CUDA_VISIBLE_DEVICES`."""
    port: int = Field(default=0, ge=0, le=65535)
    """The launched server's port, from which a box's replicas count up. 0 picks a free one or,
    for a unit, means 30000 (vLLM: 8000)."""
    bind: Annotated[str, AfterValidator(_ip_address)] = "127.0.0.1"
    """The address that the launched server listens on. On any but loopback it has an API key,
    which is made for the run if the recipe gives none."""
    tunnel: bool = True
    """With `ssh`, reach the server through an SSH tunnel instead of directly."""
    replicas: int = Field(default=1, ge=1, le=1000)
    """How many servers to launch: on this box, on each `ssh` host, or as Slurm jobs."""
    gpus: int | None = Field(default=None, ge=0, le=1000)
    """GPUs for one replica, on each of its nodes."""
    slurm: SlurmSettings | None = None
    """Launch each replica as a Slurm job. With `ssh`, that host is the login node."""
    give_back_after: Seconds | None = None
    """A pause that lasts this long stops the launched servers, and they are started again when it
    ends. By default five minutes on Slurm, and never on a box."""

    unit: Annotated[str, AfterValidator(_service_name)] = ""
    """Run the server as this systemd unit instead of as a process of our own."""
    unit_scope: Literal["system", "user"] = "system"
    """Whether the unit is the system's or the logged-in user's."""
    unit_before: Literal["reuse", "start", "restart"] = "start"
    """Before generating: require the unit to be running, start it if it is not, or restart it."""
    unit_after: Literal["restore", "keep", "stop"] = "restore"
    """Afterwards: stop the unit only if the run found it stopped, never, or always."""

    api_key_env: str = ""
    """The environment variable that holds the API key."""
    engine: Literal["auto", "chat", "native"] = "auto"
    """How token ids are obtained. `auto` takes `native` where the probes allow it, since only
    that keeps unfinished replies."""
    concurrency: int | None = Field(default=None, ge=1)
    """A ceiling on requests in flight per server. Below it, draftset follows the server's load."""
    slots: int | None = Field(default=None, ge=1)
    """How many requests each server or router runs at once, if it cannot tell or tells wrongly."""
    start_timeout: Seconds = 3600
    """How long a server may take to load."""
    request_timeout: Seconds | None = None
    """The longest that one request may take. By default five minutes plus half a second a token."""
    outage_timeout: Seconds = 1800
    """How long the run waits when every server is away."""
    ignore_probes: list[ProbeName] = []
    """Probes whose failure does not stop the run; the gates still apply. With `health`, the run
    starts on the servers that answer, and the others join when they do."""

    @property
    def hosts(self) -> list[str]:
        """An empty name is this machine."""
        return [self.ssh] if isinstance(self.ssh, str) else self.ssh

    @property
    def launches(self) -> bool:
        return bool(self.python or self.unit or self.slurm)

    @property
    def attaches(self) -> bool:
        return bool(self.urls or self.urls_file)
