"""Stopping on Ctrl-C, SIGTERM or a closed terminal."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from draftset.errors import StopCause, Stopped
from draftset.generation.brake import Brake


@contextmanager
def stopping_on_signals(brake: Brake) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if is_main else []
    earlier = {n: signal.getsignal(n) for n in numbers}
    if earlier.get(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
        del earlier[signal.SIGHUP]
    stop = Stopped(StopCause.REQUEST)
    for number in earlier:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(brake.pull, stop))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
