"""Tries a launch's flags on the installation itself, before a load that takes ten minutes."""

import logging
import re
from importlib import resources

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.launch.backends import BACKENDS, Backend
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.flag_check import REFUSED

logger = logging.getLogger(__name__)

IMPORT_TIMEOUT = 300


def preflight(box: Box, command: Command) -> None:
    server, backend = command.recipe.server, command.backend
    found = _check(box, command, command.flags, command.model_path)
    if found.get("fault") == "weights":
        raise InputError(
            f"There is no {found['said']} on {box}.\n"
            "  Set server.model_path to the folder that holds the weights there."
        )
    if found:
        raise InputError(_explain(found["said"], box, server.python, backend))
    _warn_of_few_slots(command)


def preflight_for_nodes(login: Box, command: Command, node_flags: list[str]) -> None:
    """A login node may lack the nodes' Python, weights and drivers, so only a refusal counts."""
    slurm, python = command.recipe.server.slurm, command.python
    assert slurm
    _warn_of_few_slots(command)
    is_path = "/" in python
    if slurm.container or (slurm.setup and not is_path):
        return
    try:
        said = _check(login, command, [*command.flags, *node_flags], model_path="").get("said", "")
    except TransientError:
        raise
    except DraftsetError:
        return
    if REFUSED in said or (is_path and not slurm.setup and _is_missing(command.backend, said)):
        raise InputError(_explain(said, login, python, command.backend))


def _check(box: Box, command: Command, flags: list[str], model_path: str) -> dict[str, str]:
    found: dict[str, str] = box.ask(
        command.python,
        "check",
        IMPORT_TIMEOUT + 30,
        python=command.python,
        program=_program(command),
        flags=flags,
        env=command.recipe.server.env,
        model_path=model_path,
        patience=IMPORT_TIMEOUT,
    )
    return found


def _warn_of_few_slots(command: Command) -> None:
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


def _is_missing(backend: Backend, said: str) -> bool:
    package = backend.module.partition(".")[0]
    missing = rf"No module named '?({package}|{re.escape(backend.module)})'?\)?$"
    return bool(re.search(missing, said, re.MULTILINE))


def _explain(said: str, box: Box, python: str, backend: Backend) -> str:
    name = backend.name
    if _is_missing(backend, said):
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
