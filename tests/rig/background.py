"""An event loop on a thread of its own, so that small servers answer sync and async tests alike."""

import asyncio
import functools
import socket
import struct
import threading


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rig", daemon=True).start()
    return loop


def run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result(timeout=60)


def reset(transport):
    """End a connection as a crash would: with RST, not an orderly close."""
    if transport is not None and not transport.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, no_linger
        )
        transport.abort()
