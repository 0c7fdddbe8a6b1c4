"""The command line that starts a server. A process and a unit get the same one."""

import ipaddress
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.backends import BACKENDS, Backend
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import flag_of, split_args
from draftset.wording import counted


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
        given = self.recipe.server.gpus
        return max(1, (self._gpus_in_args or 1) // self.nodes) if given is None else given

    @property
    def nodes(self) -> int:
        slurm = self.recipe.server.slurm
        return slurm.nodes if slurm else _count(self._value_of(["--nnodes"]) or "") or 1

    @property
    def python(self) -> str:
        return self.recipe.server.python or "python3"

    @property
    def bind(self) -> str:
        """Empty for the address of whichever node Slurm chooses."""
        server = self.recipe.server
        return "" if server.slurm and "bind" not in server.model_fields_set else server.bind

    @property
    def is_on_loopback(self) -> bool:
        return bool(self.bind) and ipaddress.ip_address(self.bind).is_loopback

    @property
    def flags(self) -> list[str]:
        """All but the port, which may be picked on the box, and what depends on a job's nodes."""
        server, model, backend = self.recipe.server, self.recipe.model, self.backend
        tool_parser = backend.tool_parser(self.family)
        added: dict[str, str | bool] = {
            backend.before_model: self.model_path,
            "--served-model-name": backend.served_name(model.id),
            "--reasoning-parser": backend.reasoning_parser(self.family),
            "--tool-call-parser": tool_parser,
            backend.tool_switch: bool(tool_parser) or self.gives("--tool-call-parser"),
            "--trust-remote-code": model.trust_remote_code,
            backend.splits[0].spellings[0]: self._tensor_size_to_add,
        }
        words = []
        for flag, value in added.items():
            if not (flag and value) or self.gives(flag):
                continue
            if value is True:
                words.append(flag)
            else:
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return [*words, *split_args(server.args), *(["--host", self.bind] if self.bind else [])]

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
        line = shlex.join([self.python, "-m", self.backend.module, *self.flags])
        line += f" --port {port or '<a free one>'}"
        return f"{line}\n  with {', '.join(variables)} set" if variables else line

    def require_sound(self) -> None:
        self.require_safe_address()
        self._require_every_gpu_used()
        family, backend = self.family, self.backend
        unnamed = family.reasoning_parser and not backend.reasoning_parser(family)
        if unnamed and not (self.gives("--reasoning-parser") or self.gives("--config")):
            raise InputError(
                f"The family {family.name} does not name {backend.name}'s reasoning parser.\n"
                "  Add --reasoning-parser to server.args, and --tool-call-parser for tools."
            )

    def require_safe_address(self) -> None:
        server = self.recipe.server
        loopback = self.is_on_loopback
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

    def _require_every_gpu_used(self) -> None:
        used, held = self._gpus_in_args, self.gpus * self.nodes
        if not (used and held) or used == held:
            return
        if self.recipe.server.gpus is not None:
            each = f" ({self.gpus} on each of {self.nodes} nodes)" if self.nodes > 1 else ""
            raise InputError(
                f"server.args spreads a server over {counted(used, 'GPU')}, but server.gpus gives "
                f"it {held}{each}.\n  Change one of them, or leave server.gpus out."
            )
        if self.recipe.server.slurm:
            raise InputError(
                f"server.args spreads a server over {counted(used, 'GPU')}, which {self.nodes} "
                "nodes cannot share equally.\n  Change it, or server.slurm.nodes."
            )

    @property
    def _gpus_in_args(self) -> int | None:
        """On all nodes. None if `args` do not say, and 0 if they may but it cannot be read here."""
        if self.gives("--config"):
            return 0
        splits = (each for each in self.backend.splits if not self.gives(each.unless))
        sizes = [size for each in splits if (size := self._value_of(each.spellings)) is not None]
        return math.prod(map(_count, sizes)) if sizes else None

    @property
    def _tensor_size_to_add(self) -> str:
        server, held = self.recipe.server, self.gpus * self.nodes
        is_asked_for = server.gpus is not None or server.slurm is not None
        return str(held) if is_asked_for and held > 1 and self._gpus_in_args is None else ""

    def _value_of(self, spellings: Sequence[str]) -> str | None:
        """The last that `args` give. Both servers take a long flag's beginning, such as --tp."""
        words, value = split_args(self.recipe.server.args), None
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag = flag_of(word)
            is_long = flag.startswith("--") and len(flag) >= len("--tp")
            if any(each.startswith(flag) if is_long else each == flag for each in spellings):
                value = word.partition("=")[2] if "=" in word else following
        return value


def _count(text: str) -> int:
    """0 for what the server's own parser will refuse."""
    return int(text) if text.isdecimal() else 0
