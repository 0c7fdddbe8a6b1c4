"""The command line that starts a server. A process and a unit get the same one."""

import ipaddress
import shlex
from dataclasses import dataclass, field

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.backends import SGLANG, Backend
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import split_args


@dataclass(frozen=True)
class Command:
    recipe: Recipe
    family: Family
    api_key: str = field(repr=False)
    backend: Backend = SGLANG

    @property
    def model_path(self) -> str:
        return self.recipe.server.model_path or self.recipe.model.id

    @property
    def flags(self) -> list[str]:
        """All but the port, which may be picked on the box."""
        server, model, backend = self.recipe.server, self.recipe.model, self.backend
        own = split_args(server.args)
        given = {word.partition("=")[0] for word in own}
        added: dict[str, str | bool] = {
            backend.model_flag: self.model_path,
            backend.name_flag: backend.served_name(model.id),
            **backend.parser_flags(self.family),
            "--trust-remote-code": model.trust_remote_code,
        }
        words = []
        for flag, value in added.items():
            if not value or flag in given:
                continue
            if value is True:
                words.append(flag)
            else:
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return [*words, *own, "--host", server.bind]

    @property
    def entry(self) -> list[str]:
        """What stands between the interpreter and the flags."""
        keyed = self.api_key and self.backend.keyed_start
        return ["-c", " ".join(keyed)] if keyed else ["-m", self.backend.module]

    def shown(self, port: int) -> str:
        """For people. The values of variables are left out, since they may be tokens."""
        server = self.recipe.server
        variables = [*server.env, *([self.backend.key_variable] if self.api_key else [])]
        line = shlex.join([server.python, "-m", self.backend.module, *self.flags])
        line += f" --port {port or '<a free one>'}"
        return f"{line}\n  with {', '.join(variables)} set" if variables else line

    def require_safe_address(self) -> None:
        server = self.recipe.server
        loopback = ipaddress.ip_address(server.bind).is_loopback
        if not loopback and not self.api_key:
            raise InputError(
                f"server.bind is {server.bind}, which would open the server to the network.\n"
                "  Give it an API key with server.api_key_env, or leave `bind` out."
            )
        if loopback and server.ssh and not server.tunnel:
            raise InputError(
                f"server.tunnel is off, but the server would listen only inside {server.ssh}.\n"
                "  Turn the tunnel on, or set `bind: 0.0.0.0` and server.api_key_env."
            )
