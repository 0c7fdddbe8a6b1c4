"""What every flow does around its work: stopping on request, and ending in the right state."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import State, get_client
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from draftset.errors import DraftsetError, InputError, StoppedEarly
from draftset.pipeline.log import logging_to
from draftset.pipeline.run import INTERRUPTED
from draftset.tasks.board import posting

_BAD_INPUT = "BadInput"
_POLL_SECONDS = 3
_ANSWER_SECONDS = 20


async def conduct(work: Coroutine[Any, Any, str]) -> State[Any]:
    """`work` returns its closing summary. The state's message is what the user reads."""
    task = asyncio.create_task(_with_artifacts(work))
    asked = asyncio.Event()

    def stop() -> None:
        if not asked.is_set():  # a second cancellation would cut the tidying up short
            asked.set()
            task.cancel()

    watcher = asyncio.create_task(_stop_when_cancelled_in_the_ui(stop))
    try:
        with _on_signals(stop), logging_to(_prefect_handler()):
            return Completed(message=await task)
    except StoppedEarly as error:
        return Cancelled(name="Stopped", message=str(error))
    except InputError as error:
        return Failed(name=_BAD_INPUT, message=str(error))
    except DraftsetError as error:
        return Failed(message=str(error))
    except asyncio.CancelledError:
        if not asked.is_set():
            raise
        return Cancelled(message=INTERRUPTED)
    finally:
        watcher.cancel()


def failure_of(state: State[Any]) -> DraftsetError | None:
    """The error that a flow's final state stands for. Its cause is set if that was a bug."""
    if state.is_completed():
        return None
    kind = StoppedEarly if state.is_cancelled() else DraftsetError
    failure = (InputError if state.name == _BAD_INPUT else kind)(state.message or state.name)
    raised = getattr(state.data, "result", state.data)
    failure.__cause__ = raised if isinstance(raised, Exception) else None
    return failure


async def _with_artifacts(work: Coroutine[Any, Any, str]) -> str:
    async with posting():
        return await work


async def _stop_when_cancelled_in_the_ui(stop: Callable[[], None]) -> None:
    """Prefect interrupts only the runs that one of its runners started."""
    async with get_client() as client:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(Exception):  # an API outage must not end the run
                async with asyncio.timeout(_ANSWER_SECONDS):  # or it backs off for minutes
                    state = (await client.read_flow_run(flow_run.id)).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    stop()


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal. Under nohup, the last stays ignored."""
    loop = asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if is_main else []
    earlier = {n: signal.getsignal(n) for n in numbers}
    if earlier.get(signal.SIGHUP) == signal.SIG_IGN:
        del earlier[signal.SIGHUP]
    for number in earlier:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _prefect_handler() -> logging.Handler:
    handler = APILogHandler(logging.INFO)
    handler.addFilter(lambda _: flow_run.id is not None)  # not from threads outside the run
    return handler
