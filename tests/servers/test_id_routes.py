"""A stream's events, however the network cuts and joins them."""

import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from draftset.records import as_ids
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault
from draftset.servers.id_routes import IdRequest, IdRoute

pytestmark = pytest.mark.parametrize("path", ["/generate", "/v1/completions"])
REQUEST = IdRequest(as_ids([1]), {}, 100, [], 2)


def event(body):
    return b"data: " + msgspec.json.encode(body) + b"\n\n"


def events(path, *parts, finish="stop"):
    said = []
    for ids in parts:
        said += ids
        reason = finish if ids is parts[-1] else None
        if path == "/generate":
            meta = {"completion_tokens": len(said), "finish_reason": reason and {"type": reason}}
            yield event({"output_ids": said, "meta_info": meta})
        else:
            yield event({"choices": [{"token_ids": ids, "finish_reason": reason}]})


@asynccontextmanager
async def streaming(path, writes):
    async def answer(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for data in writes:
            await response.write(data)
            for _ in range(4):  # so that the client reads it
                await asyncio.sleep(0)
        return response

    async with RawTestServer(answer) as server, Connection(f"http://127.0.0.1:{server.port}") as to:
        yield IdRoute(path=path, streams=True).on(to, "model").chunks(REQUEST)


@pytest.mark.parametrize("size", [7, 100, 1000])
async def test_the_ids_and_the_count_of_chunks_do_not_depend_on_the_reads(path, size):
    stream = b"".join(events(path, [5], [6, 7], [8, 9], [10])) + b"data: [DONE]\n\n"
    writes = [stream[at : at + size] for at in range(0, len(stream), size)]
    async with streaming(path, writes) as chunks:
        seen = [chunk async for chunk in chunks if chunk.ids]
    assert [each for chunk in seen for each in chunk.ids] == [5, 6, 7, 8, 9, 10]
    assert sum(chunk.merged for chunk in seen) == 4
    assert (seen[-1].ids, seen[-1].finish) == ([10], "stop")
    assert len(seen) == 2 or size < len(stream)


@pytest.mark.parametrize("bad", [event({"error": "out of memory"}), b"data: {\n\n"])
async def test_ids_that_came_together_with_a_fault_are_not_lost(path, bad):
    async with streaming(path, [b"".join(events(path, [5], [6, 7], finish=None)) + bad]) as chunks:
        assert (await anext(chunks)).ids == [5, 6, 7]
        with pytest.raises(Fault):
            await anext(chunks)


def ending_with(path, listed, count):
    """The last event of a reply, whose ids are this text."""
    return next(events(path, [0] * count)).replace(msgspec.json.encode([0] * count), listed)


@pytest.mark.parametrize("listed", [b"[0,-1,2147483647]", b"[ 0,\t-1 , 2147483647 ]"])
async def test_ids_are_read_however_the_json_is_spaced(path, listed):
    async with streaming(path, [ending_with(path, listed, 3)]) as chunks:
        assert [chunk.ids async for chunk in chunks] == [[0, -1, 2**31 - 1]]


@pytest.mark.parametrize(
    "bad",
    [
        *(b"[1,2147483648]", b"[1,4294967301]", b"[1,-2147483649]", b"[1,18446744073709551621]"),
        *(b"[1,2.5]", b"[1,2e1]", b'[1,"2"]', b"[1,null]", b"[1,true]", b"[1,[2]]", b"[[1,2]]"),
        *(b"[1 2]", b"[1,,2]", b"[1,2,]", b"[1,2-3]", b"[1,-]", b'"1,2"', b'"[1,2]"', b"12", b"{}"),
    ],
)
async def test_what_is_no_list_of_ids_is_a_fault_and_never_other_ids(path, bad):
    async with streaming(path, [ending_with(path, bad, 2)]) as chunks:
        with pytest.raises(Fault, match="not one of token ids"):
            async for chunk in chunks:
                assert not chunk.ids
