"""Tries a launch's flags on the installation itself, before a load that takes ten minutes."""

import logging
import re
from importlib import resources

from draftset.errors import InputError
from draftset.launch.backends import BACKENDS, Backend
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.flag_check import REFUSED

logger = logging.getLogger(__name__)

IMPORT_TIMEOUT = 300


def preflight(box: Box, command: Command) -> None:
    server, backend = command.recipe.server, command.backend
    found = box.ask(
        server.python,
        "check",
        IMPORT_TIMEOUT + 30,
        python=server.python,
        program=_program(command),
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
    if command.gives("--speculative-algorithm") and not command.gives("--max-running-requests"):
        logger.warning(
            "With a draft, SGLang runs only 48 requests at once. "
            "For more, add --max-running-requests to server.args."
        )


def _program(command: Command) -> str:
    backend, keyed = command.backend, bool(command.api_key)
    source = resources.files("draftset.launch").joinpath("flag_check.py").read_text()
    arguments = f"{backend.module!r}, {backend.parsed_option!r}, {backend.objection.__name__}"
    return f"{source}\ntry_flags({arguments}, {keyed})\n"


def _explain(said: str, box: Box, python: str, backend: Backend) -> str:
    name, package = backend.name, backend.module.partition(".")[0]
    missing = rf"No module named '?({package}|{re.escape(backend.module)})'?\)?$"
    if re.search(missing, said, re.MULTILINE):
        others = " or ".join(key for key, each in BACKENDS.items() if each is not backend)
        return (
            f"{name} is not installed in {python} on {box}.\n"
            "  Install it there, or point server.python at an environment that has it.\n"
            f"  To launch another server, set server.backend to {others}."
        )
    if REFUSED not in said:
        return f"{name} cannot start from {python} on {box}:\n{box.quote(said, 8)}"
    reason = said.rpartition(REFUSED)[2]
    fix = "Change server.args."
    if re.match(r"argument --(reasoning|tool-call)-parser", reason):
        fix = f"Upgrade {name}, or name a parser that it has in server.args."
    return f"The {name} in {python} on {box} refuses its flags:\n{box.quote(reason, 5)}\n  {fix}"
