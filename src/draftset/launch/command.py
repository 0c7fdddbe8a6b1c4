"""The command line that starts SGLang. A process and a unit get the same one."""

import ipaddress
import shlex
from dataclasses import dataclass, field

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import split_args

KEY_VARIABLE = "SGLANG_API_KEY"

# SGLang takes its key only as a flag, which `ps` shows to everyone, and 0.5.9 logs it. So the
# flag is added inside the process, and taken out of each log record.
KEYED_START = (
    "import logging, os, runpy, sys;",
    f"key = os.environ.pop('{KEY_VARIABLE}', '') or sys.exit('{KEY_VARIABLE} is not set');",
    "show = logging.Formatter.format;",
    "logging.Formatter.format = lambda *a: show(*a).replace(repr(key), '<key>');",
    "sys.argv.append('--api-key=' + key);",
    "runpy.run_module('sglang.launch_server', run_name='__main__', alter_sys=True)",
)


@dataclass(frozen=True)
class Command:
    recipe: Recipe
    family: Family
    api_key: str = field(repr=False)

    @property
    def model_path(self) -> str:
        return self.recipe.server.model_path or self.recipe.model.id

    @property
    def flags(self) -> list[str]:
        """All but the port, which may be picked on the box."""
        server, model = self.recipe.server, self.recipe.model
        own = split_args(server.args)
        given = {word.partition("=")[0] for word in own}
        added = {
            "--model-path": self.model_path,
            "--served-model-name": served_name(model.id),
            "--reasoning-parser": self.family.reasoning_parser,
            "--tool-call-parser": self.family.tool_call_parser,
        }
        words = []
        for flag, value in added.items():
            if value and flag not in given:
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        if model.trust_remote_code and "--trust-remote-code" not in given:
            words.append("--trust-remote-code")
        return [*words, *own, "--host", server.bind]

    @property
    def entry(self) -> list[str]:
        """What stands between the interpreter and the flags."""
        return ["-c", " ".join(KEYED_START)] if self.api_key else ["-m", "sglang.launch_server"]

    def shown(self, port: int) -> str:
        """For people. The values of variables are left out, since they may be tokens."""
        server = self.recipe.server
        variables = [*server.env, *([KEY_VARIABLE] if self.api_key else [])]
        line = shlex.join([server.python, "-m", "sglang.launch_server", *self.flags])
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


def served_name(model_id: str) -> str:
    """SGLang reads `a:b` as a LoRA adapter, and refuses to be named so."""
    return model_id.replace(":", "-")
