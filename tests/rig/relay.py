"""A TCP relay in front of a loopback port, which a test can cut and restore."""

import asyncio
import contextlib
import re

from tests.rig import background
from tests.rig.processes import free_port

_REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) /\S* HTTP/1.1\r\n.*?\r\n\r\n", re.DOTALL)


class Relay:
    def __init__(self, target_port: int):
        self.port = free_port()
        self._target_port = target_port
        self.requests = []  # the head of each, if what passes is HTTP
        self.answer = lambda head: None  # or a response, to give in the target's place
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
                sent = _copy(from_client, to_target, lambda data: self._passes(data, to_client))
                await asyncio.gather(sent, _copy(from_target, to_client))
        finally:
            self._clients.discard(to_client)
            to_client.close()

    def _passes(self, data, to_client):
        if request := _REQUEST.match(data):
            self.requests.append(head := request[0].decode())
            if response := self.answer(head):
                to_client.write(response)
                return False
        return True


async def _copy(reader, writer, passes=lambda data: True):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while (data := await reader.read(1 << 16)) and passes(data):
            writer.write(data)
            await writer.drain()
