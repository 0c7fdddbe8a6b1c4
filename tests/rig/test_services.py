"""The rig's real services do what other tests count on."""

import socket

import pytest

from tests.contract.wire import CHAT, Wire
from tests.rig.processes import answers

pytestmark = pytest.mark.slow


def test_s3_is_reached_through_the_environment_and_can_be_cut(s3):
    import s3fs

    key = f"{s3.new_bucket()}/key"
    s3fs.S3FileSystem(skip_instance_cache=True).pipe_file(key, b"value")
    address = ("127.0.0.1", int(s3.endpoint.rpartition(":")[2]))
    with s3.unreachable():
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        assert s3.filesystem().cat(key) == b"value"
    assert s3fs.S3FileSystem(skip_instance_cache=True).cat(key) == b"value"


def test_the_prefect_server_serves_its_ui(prefect_server):
    assert answers(prefect_server.ui_url)


def test_the_proxy_keeps_what_was_sent_and_answered(scripted, recorded):
    proxy = recorded(scripted().url)
    status, reply = Wire(proxy.url).chat(max_tokens=5)
    assert Wire(proxy.url).send("/nowhere")[0] == 404
    (exchange,) = proxy.exchanges(CHAT)
    assert (exchange.request["max_tokens"], exchange.response, exchange.status) == (
        5,
        reply,
        status,
    )
