"""A reverse proxy that keeps what passed through it: the truth to compare a release with.

proxy = recorded(server.url)
...                                   # point draftset at proxy.url
for exchange in proxy.exchanges("/generate"):
    exchange.request["input_ids"], exchange.response["output_ids"]
"""

import json
from dataclasses import dataclass
from typing import Any

import aiohttp
import pytest
from aiohttp import web

from tests.rig import background
from tests.rig.processes import free_port

FORWARDED_HEADERS = ("Authorization", "Content-Type")


@dataclass(frozen=True)
class Exchange:
    path: str
    request: Any  # the parsed body; None unless it is JSON
    response: Any  # of a stream, its last event
    status: int


def events(stream):
    lines = (line.removeprefix("data: ") for line in stream.splitlines())
    return [json.loads(line) for line in lines if line not in ("", "[DONE]")]


def _parsed(body):
    if body.startswith(b"data: "):
        return events(body.decode())[-1]
    try:
        return json.loads(body)
    except ValueError:
        return None


def _forwarded(headers):
    return {name: headers[name] for name in FORWARDED_HEADERS if name in headers}


class Recorded:
    def __init__(self, upstream: str):
        self._upstream = upstream
        self._exchanges = []
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        background.run(self._start(port))

    def exchanges(self, *paths):
        """The answered requests, oldest first; only those to `paths`, if any are given."""
        return [e for e in list(self._exchanges) if not paths or e.path in paths]

    def clear(self):
        self._exchanges.clear()

    def stop(self):
        background.run(self._runner.cleanup())
        background.run(self._session.close())

    async def _start(self, port):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
        )
        app = web.Application(client_max_size=1 << 28)
        app.router.add_route("*", "/{path:.*}", self._forward)
        # Cancelling the handler passes a client's disconnect on to the server.
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()

    async def _forward(self, request):
        sent = await request.read()
        url, headers = self._upstream + request.path_qs, _forwarded(request.headers)
        try:
            async with self._session.request(
                request.method, url, data=sent or None, headers=headers
            ) as reply:
                body = await reply.read()
        except aiohttp.ClientError:
            background.reset(request.transport)
            return web.Response(status=502)
        self._exchanges.append(Exchange(request.path, _parsed(sent), _parsed(body), reply.status))
        return web.Response(body=body, status=reply.status, headers=_forwarded(reply.headers))


@pytest.fixture
def recorded():
    proxies = []

    def start(url):
        proxies.append(Recorded(url))
        return proxies[-1]

    yield start
    for proxy in proxies:
        proxy.stop()
