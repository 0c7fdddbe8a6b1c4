"""Where a recipe's replicas go on one box, and whether a server that is found there fits."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from draftset.launch.box import Box
from draftset.launch.command import Command
from draftset.launch.gpus import CUDA, gpu_variables, shares_gpus
from draftset.launch.ownership import replica_record_name
from draftset.launch.ports import replica_ports
from draftset.launch.process_groups import ProcessGroups, Record
from draftset.launch.route import Route


@dataclass
class Place:
    name: str
    record_name: str
    route: Route
    port: int = 0
    gpus: dict[str, str] = field(default_factory=dict)  # the variables that choose them
    using: Record = field(default_factory=dict, repr=False)


class Places:
    def __init__(self, command: Command, box: Box, recipes_key: str) -> None:
        self._command, self._box, self._recipes_key = command, box, recipes_key
        recipe, host, count = command.recipe, box.ssh, command.recipe.server.replicas
        names = [f"replica {n + 1}" for n in range(count)] if count > 1 else ["the server"]
        self.names = [f"{name} on {host}" if host else name for name in names]
        self._by_name = {
            name: Place(name, replica_record_name(recipe, host, n), Route(box, recipe.server))
            for n, name in enumerate(self.names)
        }

    def __getitem__(self, name: str) -> Place:
        return self._by_name[name]

    def __iter__(self) -> Iterator[Place]:
        return iter(self._by_name.values())

    @property
    def settings(self) -> str:
        """A digest of all that a server must have been started with, but for its GPUs."""
        server, model = self._command.recipe.server, self._command.recipe.model
        parts = [server.python, self._command.flags, server.env, model.version, self._recipes_key]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def share_out_ports_and_gpus(self, groups: ProcessGroups) -> None:
        for here, port in zip(self, replica_ports(self._command), strict=True):
            here.port = port
        if shares_gpus(self._command):
            shares = gpu_variables(self._command, self._box, groups.see_gpus())
            for here, share in zip(self, shares, strict=True):
                here.gpus = share

    def launched_with(self, here: Place) -> Record:
        return {"settings": self.settings, "gpus": here.gpus.get(CUDA, "")}

    def fits(self, record: Record, here: Place) -> bool:
        """A server is adopted only if it was started as it would be now."""
        was = {"settings": record["settings"], "gpus": record.get("gpus", "")}
        return was == self.launched_with(here)

    def strays(self, records: dict[str, Record]) -> dict[str, Record]:
        """Left from when the recipe had more replicas, or other hosts."""
        recipe = self._command.recipe
        wanted = {
            replica_record_name(recipe, host, index)
            for host in recipe.server.hosts
            for index in range(recipe.server.replicas)
        }
        return {name: record for name, record in records.items() if name not in wanted}
