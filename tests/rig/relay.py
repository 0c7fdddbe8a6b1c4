"""A TCP relay in front of a loopback port, which a test can cut and restore."""

import asyncio
import contextlib

from tests.rig import background
from tests.rig.processes import free_port


class Relay:
    def __init__(self, target_port: int):
        self.port = free_port()
        self._target_port = target_port
        self._listener = None
        self._clients = set()
        self.restore()

    def cut(self):
        """Refuse new connections and reset the open ones."""
        background.run(self._close())

    def restore(self):
        background.run(self._listen())

    async def _listen(self):
        if not self._listener:
            self._listener = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def _close(self):
        if self._listener:
            self._listener.close()
            self._listener = None
        for client in self._clients:
            background.reset(client.transport)

    async def _serve(self, from_client, to_client):
        self._clients.add(to_client)
        try:
            with contextlib.suppress(OSError):
                from_target, to_target = await asyncio.open_connection(
                    "127.0.0.1", self._target_port
                )
                await asyncio.gather(_copy(from_client, to_target), _copy(from_target, to_client))
        finally:
            self._clients.discard(to_client)
            to_client.close()


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
