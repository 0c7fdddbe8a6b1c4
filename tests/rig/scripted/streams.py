"""One request's server-sent events."""

import msgspec
from aiohttp import web


class Stream:
    def __init__(self, request, chunk):
        """`chunk` makes an event's body of a result and the number of tokens told before."""
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.told = 0
        self._request = request
        self._chunk = chunk

    async def tell(self, result):
        await self.write(event(self._chunk(result, self.told)))
        self.told = result.said

    def ending(self, result, *bodies):
        return b"".join(map(event, (self._chunk(result, self.told), *bodies))) + DONE

    async def write(self, data):
        await self.response.prepare(self._request)
        await self.response.write(data)


DONE = b"data: [DONE]\n\n"


def event(body):
    return b"data: " + msgspec.json.encode(body) + b"\n\n"
