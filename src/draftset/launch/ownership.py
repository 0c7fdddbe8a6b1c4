"""Whose a server is: the name it is filed under on the box, and the run that is using it."""

import os
import socket

from draftset.digest import digest
from draftset.launch.machine import identity
from draftset.recipe.recipe import Recipe


def record_name(recipe: Recipe) -> str:
    """Recipes that differ in any of these never touch each other's server."""
    output, server = recipe.output, recipe.server
    # Two machines that share a box may each have a folder of the same name.
    machine = socket.gethostname() if server.ssh and "://" not in output.path else ""
    return digest(machine, output.path, recipe.model.id, server.port, server.unit)[:16]


def replica_record_name(recipe: Recipe, host: str, index: int) -> str:
    """It begins with the recipe's, which alone names the first replica of a recipe with one box.
    Several hosts may be names of one machine."""
    several = len(recipe.server.hosts) > 1
    parts = [
        record_name(recipe),
        digest(host)[:8] if several else "",
        str(index + 1) if index else "",
    ]
    return "-".join(filter(None, parts))


def this_run() -> str:
    return f"{os.getpid()} {identity(os.getpid())} on {socket.gethostname()}"


def is_another_live_run(owner: str) -> bool:
    """Only this machine's runs can be seen. A run that holds the lease outranks the others."""
    pid = owner.partition(" ")[0]
    if owner == this_run() or not pid.isdecimal():
        return False
    return owner == f"{pid} {identity(int(pid))} on {socket.gethostname()}"


def may_clean_up_after(owner: str) -> bool:
    """Teardown also follows a run that was refused the lease, so in doubt it stops nothing."""
    return owner.endswith(f" on {socket.gethostname()}") and not is_another_live_run(owner)
