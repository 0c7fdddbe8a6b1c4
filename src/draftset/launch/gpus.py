"""Sharing a box's GPUs among its replicas."""

from typing import Any

from draftset.errors import InputError
from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.machine import GPU_VARIABLES
from draftset.wording import counted

HIP, CUDA = GPU_VARIABLES


def shares_gpus(command: Command) -> bool:
    """One server with no `gpus` gets the environment as it is."""
    server = command.recipe.server
    return bool(command.gpus) and (server.replicas > 1 or server.gpus is not None)


def gpu_variables(command: Command, box: Box, seen: dict[str, Any]) -> list[dict[str, str]]:
    """For each replica. `seen` is what `machine.visible_gpus` found."""
    server, each = command.recipe.server, command.gpus
    needed = server.replicas * each
    # The recipe's choice comes before the box's. AMD reads either variable, and HIP's first.
    choices = [
        (f"{name} {where} names", variables[name])
        for where, variables in (("in server.env", server.env), (f"on {box}", seen["variables"]))
        for name in GPU_VARIABLES
        if name in variables and (variables[name] or name == CUDA)
    ]
    if choices:
        source, text = choices[0]
        devices = [word for word in text.replace(",", " ").split() if word != "-1"]
        if not devices and server.gpus is None:  # they are hidden, to run on the CPU
            return [{} for _ in range(server.replicas)]
    else:
        source, devices = f"{box} has", [str(number) for number in range(seen["count"] or needed)]
    if len(devices) < needed:
        raise InputError(
            f"The recipe asks for {counted(needed, 'GPU')} ({counted(server.replicas, 'replica')} "
            f"with {each} each), but {source} {len(devices)}.\n"
            "  Lower server.replicas or server.gpus. With `gpus: 0`, replicas share what there is."
        )
    names = GPU_VARIABLES if HIP in server.env or HIP in seen["variables"] else [CUDA]
    shares = (",".join(devices[first : first + each]) for first in range(0, needed, each))
    return [dict.fromkeys(names, share) for share in shares]  # vLLM refuses two that differ
