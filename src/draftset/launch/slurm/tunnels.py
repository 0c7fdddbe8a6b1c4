"""The URLs of jobs' servers: their nodes' own, or tunnels through the login node.

Each server has a tunnel of its own, since an sshd needs an open file for each request in flight.
"""

import threading
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait

from draftset.launch.box import Box
from draftset.launch.route import Route, bracketed
from draftset.recipe.server import ServerSettings

_AT_ONCE = 2  # so that a look never waits for its turn to log in


class _Tunnel(Route):
    def __init__(self, box: Box, server: ServerSettings, address: tuple[str, int]) -> None:
        super().__init__(box, server)
        self._node, self._port = address
        self._digging: Future[None] | None = None
        self.url = ""

    def keep_open(self, diggers: ThreadPoolExecutor) -> Future[None]:
        if self._digging is None or self._digging.done():
            self._digging = diggers.submit(self._open)
        return self._digging

    def abandon(self) -> None:
        self.close()
        if self._digging and not self._digging.cancel():
            self._digging.add_done_callback(lambda _: self.close())

    def _open(self) -> None:
        self.url = self.open(self._port)

    def _address_inside(self) -> str:
        return self._node


class Tunnels:
    def __init__(self, box: Box, server: ServerSettings) -> None:
        self._box = box
        self._server = server
        self._tunnels: dict[str, _Tunnel] = {}
        self._lock = threading.Lock()
        self._diggers = ThreadPoolExecutor(_AT_ONCE, "draftset-tunnel")

    def urls(self, addresses: dict[str, tuple[str, int]], patience: float) -> dict[str, str]:
        """Opens or mends their tunnels. One that has never been open has no URL yet."""
        if not (self._box.ssh and self._server.tunnel):
            return {name: f"http://{bracketed(h)}:{port}" for name, (h, port) in addresses.items()}
        with self._lock:
            for name in addresses.keys() - self._tunnels.keys():
                self._tunnels[name] = _Tunnel(self._box, self._server, addresses[name])
            tunnels = {name: self._tunnels[name] for name in addresses}
            digging = [each.keep_open(self._diggers) for each in tunnels.values()]
        wait(digging, patience)
        return {name: each.url for name, each in tunnels.items()}

    def close(self, only: Collection[str] | None = None) -> None:
        with self._lock:
            names = [name for name in self._tunnels if only is None or name in only]
            closing = [self._tunnels.pop(name) for name in names]
        for each in closing:
            each.abandon()
