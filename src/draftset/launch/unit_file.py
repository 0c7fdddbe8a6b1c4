"""Writes a systemd unit that starts the server that a recipe would launch."""

import re
from pathlib import PurePosixPath

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.command import Command
from draftset.launch.machine import HOME_PREFIX
from draftset.recipe.recipe import Recipe

SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
NEXT_LINE = " \\\n    "


def unit_file(recipe: Recipe, family: Family, api_key: str, run_as: str | None = None) -> str:
    """`run_as` is the account of a system unit. The key decides only that one is asked for."""
    command = Command(recipe, family, api_key)
    server, backend = recipe.server, command.backend
    run_as = backend.name.lower() if run_as is None else run_as
    _require_writable(command, run_as)
    system = server.unit_scope == "system"
    stem = server.unit.removesuffix(".service") or backend.name.lower()
    env = {"PATH": f"{PurePosixPath(server.python).parent}:{SYSTEM_PATH}", "PYTHONUNBUFFERED": "1"}
    config = "/etc" if system else "~/.config"
    key_lines = [
        f"# Holds {backend.key_variable}='...', with mode 600. %E is {config}.",
        f"EnvironmentFile=%E/draftset/{stem}.env",
    ]
    waits = ["Wants=network-online.target", "After=network-online.target remote-fs.target"]
    account = [
        f"User={run_as}",
        "# Otherwise logind deletes the server's shared memory when this account logs out.",
        f"ExecStartPre=-+loginctl enable-linger {run_as}",
    ]
    lines = [
        "# Written by `draftset server unit`. Change the recipe and write it again.",
        "[Unit]",
        f"Description={backend.name} ({stem})",
        *(waits if system else []),
        "",
        "[Service]",
        "Type=exec",
        *(account if system else []),
        "WorkingDirectory=-~",
        *(f"Environment={_word(text, f'{name}=')}" for name, text in (env | server.env).items()),
        *(key_lines if api_key else []),
        f"ExecStart={_exec_start(command)}",
        "Restart=on-failure",
        "RestartSec=30",
        "# A server may wait without end for requests to drain.",
        "TimeoutStopSec=30",
        "LimitNOFILE=1048576",
        "LimitMEMLOCK=infinity",
        "",
        "[Install]",
        f"WantedBy={'multi-user' if system else 'default'}.target",
    ]
    return "\n".join(lines) + "\n"


def _require_writable(command: Command, run_as: str) -> None:
    server = command.recipe.server
    if not server.python.startswith(("/", "~/")) or re.search(r"""['"\\$]""", server.python):
        raise InputError(
            "A unit needs server.python: the interpreter's full path, such as "
            f"/opt/{command.backend.name.lower()}/bin/python, with no quote, backslash or $ in it."
        )
    if not re.fullmatch(r"\w[\w.@-]*", run_as, re.ASCII):
        raise InputError(f"--run-as: {run_as!r} is not an account's name.")
    command.require_sound()
    for text in [server.python, *command.flags, *server.env.values()]:
        if not text.isprintable():
            raise InputError(f"A unit cannot hold the control character in {text!r}.")
        if server.unit_scope == "system" and HOME_PREFIX.match(text):
            raise InputError(
                f"In a system unit, the ~ of {text} would be root's home.\n"
                "  Write the full path, or use `unit_scope: user`."
            )


def _exec_start(command: Command) -> str:
    server, backend = command.recipe.server, command.backend
    entry = " ".join(command.entry)
    if command.api_key:
        entry = f'-c "{NEXT_LINE.join(backend.keyed_start)}"'
    text = f"{_word(server.python)} {entry}"
    for word in [*command.flags, "--port", str(server.port or backend.default_port)]:
        # Only a command's arguments have variables expanded.
        text += (NEXT_LINE if word.startswith("--") else " ") + _word(word.replace("$", "$$"))
    return text


def _word(text: str, prefix: str = "") -> str:
    """One word that systemd reads back as it is, but for ~/, which becomes the user's home."""
    word = prefix + HOME_PREFIX.sub(r"\1%h/", text.replace("%", "%%"))
    if re.fullmatch(r"[\w%+,./:=@-]+", word, re.ASCII):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'
