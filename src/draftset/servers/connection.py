"""HTTP to one server. Bare aiohttp, because a run's CPU time goes mostly to this path."""

import asyncio
import copy
import secrets
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Self, TypeAlias, TypeVar

import aiohttp
import msgspec

from draftset.records import OWN_REQUEST
from draftset.servers.engine import (
    Busy,
    Disconnected,
    Fault,
    Invalid,
    ProxyTimedOut,
    TooLarge,
    Unsupported,
)

T = TypeVar("T")
_Read: TypeAlias = tuple[int, *tuple[bytes, ...]]  # the status, and the events that came together

_KEEP_ALIVE = 4  # SGLang closes an idle connection at 5 s
_IDLE_SECONDS = 60  # some load balancers drop a flow that has been silent for four minutes
_ERROR_CHARS = 300
_DONE = b"data: [DONE]", b"data:[DONE]"
_NETWORK_ERRORS = aiohttp.ClientError, OSError
_FAULTS: dict[int, type[Fault]] = {
    **dict.fromkeys((400, 422), Invalid),
    413: TooLarge,
    **dict.fromkeys((404, 405, 501), Unsupported),
    **dict.fromkeys((429, 503), Busy),
    **dict.fromkeys((408, 504, 524), ProxyTimedOut),
}


class Connection:
    def __init__(self, url: str, api_key: str = "") -> None:
        self.url = url
        self.api_key = api_key
        self._aborts: set[asyncio.Task[None]] = set()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=_socket_that_stays_alive
            ),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*self._aborts)
        await self._session.close()

    def to(self, url: str) -> Self:
        """Another server with the same key, such as a router's worker. It closes with this one."""
        other = copy.copy(self)
        other.url = url
        return other

    async def status(self, path: str, timeout: float) -> int:
        try:
            async with asyncio.timeout(timeout):
                return (await self._send("GET", path, None))[0]
        except TimeoutError:
            raise Fault(f"no answer within {timeout:.0f} s") from None

    async def ask(self, path: str, body: object = None, timeout: float = 10) -> Any:
        """An optional endpoint's answer: JSON where it is JSON, None if there is none."""
        with suppress(Fault, TimeoutError):
            async with asyncio.timeout(timeout):
                status, data = await self._send("GET" if body is None else "POST", path, body)
            if status == 200:
                try:
                    return msgspec.json.decode(data)
                except msgspec.DecodeError:
                    return data.decode(errors="replace")
        return None

    async def generate(self, path: str, body: dict[str, Any], shape: type[T]) -> T:
        """Cancelling this aborts the request on the server too."""
        reads = [b"".join(events) async for events in self.events(path, body)]
        return _read(b"".join(reads), path, shape)

    async def post(self, path: str, body: dict[str, Any], shape: type[T]) -> T:
        """For a request that generates nothing."""
        status, data = await self._send("POST", path, body)
        if status != 200:
            raise self.fault(status, data.decode(errors="replace"))
        return _read(data, path, shape)

    async def events(self, path: str, body: dict[str, Any]) -> AsyncGenerator[list[bytes], None]:
        """The data of a stream's events, together where they came together, or the whole answer if
        the server does not stream. Leaving before the end aborts the request on the server too."""
        request_id = own_request_id()
        try:
            async with aclosing(self._stream(path, body | {"rid": request_id})) as parts:
                async for status, *events in parts:
                    if status != 200:
                        raise self.fault(status, events[0].decode(errors="replace"))
                    yield events
        except (asyncio.CancelledError, GeneratorExit):
            # Closing the connection is not enough on 0.5.9 with --enable-metrics.
            abort = asyncio.create_task(self._abort(request_id))
            self._aborts.add(abort)
            abort.add_done_callback(self._aborts.discard)
            raise

    def fault(self, status: int, message: str) -> Fault:
        return _FAULTS.get(status, Fault)(f"HTTP {status}: {self.redact(message)}")

    def redact(self, text: str) -> str:
        """A server's words, short and safe to store. Some echo the key that they were sent."""
        return (text.replace(self.api_key, "<key>") if self.api_key else text)[:_ERROR_CHARS]

    async def _abort(self, request_id: str) -> None:
        await self.ask("/abort_request", {"rid": request_id}, timeout=3)

    async def _send(self, method: str, path: str, body: object) -> tuple[int, bytes]:
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with self._session.request(method, self.url + path, data=data) as response:
                return response.status, await response.read()
        except _NETWORK_ERRORS as error:
            raise self._disconnected(error) from None

    async def _stream(self, path: str, body: object) -> AsyncGenerator[_Read, None]:
        request = self._session.post(self.url + path, data=msgspec.json.encode(body))
        try:
            async with request as response:
                if response.status != 200 or response.content_type != "text/event-stream":
                    yield response.status, await response.read()
                    return
                unended: list[bytes] = []  # a line can be megabytes long, and come in many reads
                while data := await response.content.readany():
                    unended.append(data)
                    if b"\n" in data:
                        events, rest = _events_in(b"".join(unended))
                        unended = [rest] if rest else []
                        if events:
                            yield 200, *events
        except _NETWORK_ERRORS as error:
            raise self._disconnected(error) from None

    def _disconnected(self, error: Exception) -> Disconnected:
        return Disconnected(self.redact(str(error) or type(error).__name__))


def _events_in(data: bytes) -> tuple[list[bytes], bytes]:
    """With the unfinished last line. `split` would look at one byte at a time."""
    events, start = [], 0
    while (end := data.find(b"\n", start)) >= 0:
        if data.startswith(b"data:", start) and not data.startswith(_DONE, start):
            events.append(data[start + len(b"data:") : end])
        start = end + 1
    return events, data[start:]


def own_request_id() -> str:
    """All are of one length, because SGLang aborts by prefix."""
    return OWN_REQUEST + secrets.token_hex(16)


def _read(data: bytes, path: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.DecodeError as error:
        raise Fault(f"the reply is not what {path} should give: {error}") from None


def _socket_that_stays_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Without a stream, nothing is sent for as long as a reply takes."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):  # macOS names it otherwise
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _IDLE_SECONDS)
    return made
