"""What every kind of launch can do, and which kind a recipe asks for."""

from typing import Protocol

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.launch.backends import BACKENDS
from draftset.launch.process import ProcessLauncher
from draftset.launch.systemd import UnitLauncher
from draftset.recipe.recipe import Recipe


class Launcher(Protocol):
    """One server. Its state is on the GPU box, so any process with the recipe can take over.

    Every method blocks, and may be called from any thread.
    """

    def describe(self) -> str:
        """Where the server would run, and its command line."""

    def up(self, keep: bool = False) -> str:
        """Start the server or find it again, and return its URL without waiting for health.

        Called again, it mends a dead server or a dropped tunnel, on the same URL.
        With `keep`, later runs use the server and leave it running.
        """

    def restart(self) -> str:
        """Replace a server that is alive but hung, on the same URL."""

    def death(self) -> str | None:
        """Why the server died, worded to stand alone, or None. A dropped link is not a death."""

    def down(self, asked: bool = False) -> bool:
        """Stop what this run or a dead one on this machine started. True if something was.

        It ends within 25 s, and only warns of a failure. When `asked`, it stops the server
        whoever started it, and a failure is raised.
        """

    def standing_url(self) -> str | None:
        """The URL of a server that is running now. It starts none."""

    def close(self) -> None:
        """Close the tunnel, and leave the server alone."""

    def status(self) -> str:
        """One line on whether the server runs, and for whom."""

    def logs(self, lines: int) -> str:
        """The end of the server's log."""


def launcher_for(recipe: Recipe, family: Family, api_key: str) -> Launcher | None:
    server, backend = recipe.server, BACKENDS[recipe.server.backend]
    if server.unit:
        return UnitLauncher(recipe, family, api_key)
    if server.python:
        return ProcessLauncher(recipe, family, api_key)
    if server.ssh:
        raise InputError(
            f"server.ssh names {server.ssh}, but nothing to run there.\n"
            f"  Add server.python (an interpreter that has {backend.name}) or server.unit."
        )
    if not server.urls and (server.model_path or server.args or server.env or server.port):
        raise InputError(
            f"The `server` section says how to launch {backend.name}, but not with what.\n"
            f"  Add server.python (an interpreter that has {backend.name}), "
            "server.unit or server.urls."
        )
    return None
