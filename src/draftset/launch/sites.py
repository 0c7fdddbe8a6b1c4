"""Which kind of site a recipe asks for."""

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.backends import BACKENDS
from draftset.launch.boxes import Boxes
from draftset.launch.process import ProcessLauncher
from draftset.launch.site import Site
from draftset.launch.slurm.cluster import Cluster
from draftset.launch.systemd import UnitLauncher
from draftset.recipe.recipe import Recipe
from draftset.recipe.server import ServerSettings


def site_for(recipe: Recipe, family: Family, api_key: str) -> Site | None:
    server = recipe.server
    if server.slurm:
        return Cluster(recipe, family, api_key)
    _require_one_way_to_launch(server)
    if not server.launches:
        return None
    launcher = UnitLauncher if server.unit else ProcessLauncher
    return Boxes(
        {host or "this machine": launcher(recipe, family, api_key, host) for host in server.hosts}
    )


def _require_one_way_to_launch(server: ServerSettings) -> None:
    name = BACKENDS[server.backend].name
    if server.unit and server.replicas > 1:
        raise InputError(
            f"server.replicas is {server.replicas}, but a unit is one server on each host.\n"
            "  Leave out server.replicas, or launch with server.python and no server.unit."
        )
    if server.launches:
        return
    if server.ssh:
        raise InputError(
            f"server.ssh names {', '.join(server.hosts)}, but nothing to run there.\n"
            f"  Add server.python (an interpreter that has {name}) or server.unit."
        )
    how = server.model_path or server.args or server.env or server.port or server.gpus
    if not server.attaches and (how or server.replicas > 1):
        raise InputError(
            f"The `server` section says how to launch {name}, but not with what.\n"
            f"  Add server.python (an interpreter that has {name}), server.unit or server.urls."
        )
