"""Tries a launch's flags on the installation itself, before a load that takes ten minutes."""

import re

from draftset.errors import InputError
from draftset.launch.backends import Backend
from draftset.launch.box import Box
from draftset.launch.command import Command

IMPORT_TIMEOUT = 300


def preflight(box: Box, command: Command) -> None:
    server, backend = command.recipe.server, command.backend
    found = box.ask(
        server.python,
        "check",
        IMPORT_TIMEOUT + 30,
        python=server.python,
        module=backend.module,
        option=backend.parsed_option,
        flags=command.flags,
        env=server.env,
        model_path=command.model_path,
        patience=IMPORT_TIMEOUT,
    )
    if found.get("fault") == "weights":
        raise InputError(
            f"There is no {found['said']} on {box}.\n"
            "  Set server.model_path to the folder that holds the weights there."
        )
    if found:
        raise InputError(_explain(found["said"], box, server.python, backend))


def _explain(said: str, box: Box, python: str, backend: Backend) -> str:
    name, package = backend.name, backend.module.partition(".")[0]
    missing = rf"No module named '?({package}|{re.escape(backend.module)})'?\)?$"
    if re.search(missing, said, re.MULTILINE):
        return (
            f"{name} is not installed in {python} on {box}.\n"
            "  Install it there, or point server.python at an environment that has it."
        )
    if "refused: " not in said:
        return f"{name} cannot start from {python} on {box}:\n{box.quote(said, 8)}"
    reason = said.rpartition("refused: ")[2]
    fix = "Change server.args."
    if re.match(r"argument --(reasoning|tool-call)-parser", reason):
        fix = f"Upgrade {name}, or name a parser that it has in server.args."
    return f"The {name} in {python} on {box} refuses its flags:\n{box.quote(reason, 5)}\n  {fix}"
