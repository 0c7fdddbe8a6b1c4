"""One Prefect flow run, from its order to its artifacts, its alert and its final state."""

import asyncio
import logging
from typing import Any

from prefect import State
from prefect.exceptions import Pause
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment, flow_run
from prefect.states import Suspended

from draftset.errors import StopCause, Stopped
from draftset.flows.alerts import Alerts
from draftset.flows.block_settings import with_blocks
from draftset.flows.cancellation import stopping_on_request
from draftset.generation.brake import Brake
from draftset.pipeline.log import logging_to
from draftset.pipeline.order import Order
from draftset.pipeline.run import Flow, Run, as_failure
from draftset.pipeline.summary import Summary
from draftset.tasks.artifacts import Artifacts
from draftset.tasks.conductor import prefect_conductor
from draftset.tasks.states import final_state


async def conduct(flow: Flow, order: Order) -> State[Any]:
    brake, artifacts, alerts = Brake(), Artifacts(flow_run.id), Alerts(order, flow_run.ui_url)
    with stopping_on_request(brake), logging_to(prefect_handler()):
        try:
            await alerts.load()
            run = await brake.guard(asyncio.to_thread(_open, order, brake))
            run.state.id, run.alert = flow_run.id, alerts.send
            async with artifacts.following(run):
                with prefect_conductor(run) as tasks:
                    summary = await run.perform(flow, tasks)
        except Exception as error:
            summary = Summary(as_failure(error))
            summary.log()
        alerts.send_ending(summary)
        await asyncio.gather(artifacts.close_with(summary), alerts.sent())
    return ending(summary)


def ending(summary: Summary) -> State[Any]:
    if not summary.has_failed:
        _keep_the_last_line_calm()
    failure = summary.failure
    if isinstance(failure, Stopped) and failure.cause is StopCause.SUSPENSION and deployment.id:
        raise Pause(state=Suspended())  # the state stays the server's, and Resume starts it again
    return final_state(summary)


async def outcome_of(state: State[Any]) -> str | Exception:
    """The summary of a flow run that ended well, or else its failure with the rest as notes."""
    outcome: str | Exception = await state.aresult(raise_on_failure=False)
    return outcome


def _open(order: Order, brake: Brake) -> Run:
    return Run(order, *with_blocks(order.load()), brake=brake)


def prefect_handler() -> logging.Handler:
    handler = APILogHandler(logging.INFO)
    handler.addFilter(lambda _: flow_run.id is not None)  # not from threads outside the run
    return handler


def _keep_the_last_line_calm() -> None:
    """Prefect logs every ending but Completed as an error, a clean stop included."""
    prefects, ours = logging.getLogger("prefect.flow_runs"), flow_run.id

    def calm(record: logging.LogRecord) -> bool:
        if getattr(record, "flow_run_id", None) == ours:
            record.levelno, record.levelname = logging.INFO, "INFO"
            prefects.removeFilter(calm)
        return True

    prefects.addFilter(calm)
