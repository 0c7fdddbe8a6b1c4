"""The ports of a box's replicas, where the recipe fixes them."""

import re

from draftset.errors import InputError
from draftset.launch.command import Command
from draftset.launch.on_box import PORT_STEP
from draftset.recipe.server import flag_of, split_args

_DATA_PARALLEL = re.compile(r"--(enable-dp-attention|(attn-)?dp(-size)?|data-parallel-size)")
_ONE_PORT = re.compile(r"--([\w-]+-port|dist-init-addr|nccl-init-addr)")


def replica_ports(command: Command) -> list[int]:
    """0 for one that is picked on the box."""
    server = command.recipe.server
    flags = [flag_of(word) for word in split_args(server.args)]
    if server.replicas > 1 and (flag := next(filter(_ONE_PORT.fullmatch, flags), "")):
        raise InputError(
            f"server.args has {flag}, and the replicas of a box cannot share one port.\n"
            "  Leave it out, so that each picks its own."
        )
    if not server.port:
        return [0] * server.replicas
    takes_more = server.backend == "sglang" and any(map(_DATA_PARALLEL.fullmatch, flags))
    ports = range(server.port, 65536, PORT_STEP if takes_more else 1)[: server.replicas]
    if len(ports) < server.replicas:
        raise InputError(
            f"From server.port, {server.port}, {server.replicas} replicas would count past 65535.\n"
            "  Lower it, or leave it out."
        )
    return list(ports)
