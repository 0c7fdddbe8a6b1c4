"""The command line that starts a server. A process and a unit get the same one."""

import ipaddress
import shlex
from dataclasses import dataclass, field

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.backends import BACKENDS, Backend
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import flag_of, split_args


@dataclass(frozen=True)
class Command:
    recipe: Recipe
    family: Family
    api_key: str = field(repr=False)

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.recipe.server.backend]

    @property
    def model_path(self) -> str:
        return self.recipe.server.model_path or self.recipe.model.id

    @property
    def gpus(self) -> int:
        """Of one replica, on each of its nodes."""
        return 1 if self.recipe.server.gpus is None else self.recipe.server.gpus

    @property
    def flags(self) -> list[str]:
        """All but the port, which may be picked on the box."""
        server, model, backend = self.recipe.server, self.recipe.model, self.backend
        tool_parser = backend.tool_parser(self.family)
        added: dict[str, str | bool] = {
            backend.before_model: self.model_path,
            "--served-model-name": backend.served_name(model.id),
            "--reasoning-parser": backend.reasoning_parser(self.family),
            "--tool-call-parser": tool_parser,
            backend.tool_switch: bool(tool_parser) or self.gives("--tool-call-parser"),
            "--trust-remote-code": model.trust_remote_code,
        }
        words = []
        for flag, value in added.items():
            if not (flag and value) or self.gives(flag):
                continue
            if value is True:
                words.append(flag)
            else:
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return [*words, *split_args(server.args), "--host", server.bind]

    def gives(self, flag: str) -> bool:
        """Whether the recipe's own `args` have it."""
        return flag.startswith("--") and flag in map(flag_of, split_args(self.recipe.server.args))

    @property
    def entry(self) -> list[str]:
        """What stands between the interpreter and the flags."""
        backend = self.backend
        return ["-c", " ".join(backend.keyed_start)] if self.api_key else ["-m", backend.module]

    def shown(self, port: int) -> str:
        """For people. The values of variables are left out, since they may be tokens."""
        server = self.recipe.server
        variables = [*server.env, *([self.backend.key_variable] if self.api_key else [])]
        line = shlex.join([server.python, "-m", self.backend.module, *self.flags])
        line += f" --port {port or '<a free one>'}"
        return f"{line}\n  with {', '.join(variables)} set" if variables else line

    def require_sound(self) -> None:
        self.require_safe_address()
        family, backend = self.family, self.backend
        unnamed = family.reasoning_parser and not backend.reasoning_parser(family)
        if unnamed and not (self.gives("--reasoning-parser") or self.gives("--config")):
            raise InputError(
                f"The family {family.name} does not name {backend.name}'s reasoning parser.\n"
                "  Add --reasoning-parser to server.args, and --tool-call-parser for tools."
            )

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
