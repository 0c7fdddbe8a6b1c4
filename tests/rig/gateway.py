"""Writes logs with real LiteLLM and the real OpenTelemetry SDK. It runs in their environment.

    .rig/gateway/bin/python -P tests/rig/gateway.py URL FOLDER

FOLDER gets the same traffic as `payloads.jsonl`, as a file for each call under `bucket/`, and as
LiteLLM's spans; one session as the SDK's spans, events and console output; and in `reached.json`
every address that Python looked up or connected to. Any but loopback is refused.
"""

import asyncio
import atexit
import json
import os
import sys
from datetime import datetime
from pathlib import Path

URL, FOLDER = sys.argv[1], Path(sys.argv[2])
USER, ADDRESS = "carol-4471@corp.example", "203.0.113.77"
WEATHER = {
    "name": "weather",
    "description": "Today's weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
reached = set()


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    reached.add(host := host.decode() if isinstance(host, bytes) else str(host))
    if host != "127.0.0.1":
        raise OSError(f"{host} is not loopback")


async def through_litellm():
    import litellm
    from litellm.constants import LITTELM_INTERNAL_HEALTH_SERVICE_ACCOUNT_NAME as HEALTH_TAG
    from litellm.integrations.custom_logger import CustomLogger
    from litellm.integrations.opentelemetry import OpenTelemetry
    from litellm.integrations.s3 import get_s3_object_key
    from litellm.litellm_core_utils.safe_json_dumps import safe_dumps

    logged = asyncio.Queue()

    class ToFiles(CustomLogger):
        async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
            payload, now = kwargs["standard_logging_object"], datetime.now()
            with (FOLDER / "payloads.jsonl").open("a") as lines:
                lines.write(safe_dumps(payload) + "\n")
            name = f"time-{now:%H-%M-%S-%f}_{payload['id']}"
            path = FOLDER / get_s3_object_key("bucket", "", now, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(safe_dumps(payload))
            logged.put_nowait(None)

        async_log_failure_event = async_log_success_event

    tracing = tracer_provider("litellm-spans.jsonl")
    litellm.telemetry = False
    litellm.suppress_debug_info = True
    litellm.callbacks = [OpenTelemetry(tracer_provider=tracing), ToFiles()]
    server = {"model": "openai/m", "api_base": f"{URL}/v1", "api_key": "none", "max_retries": 0}

    async def call(function=litellm.acompletion, user=USER, **keys):
        metadata = {"requester_ip_address": ADDRESS, "user_api_key_end_user_id": user}
        envelope = {"user": user, "metadata": metadata}
        try:
            reply = await function(**server | envelope | keys)
            if keys.get("stream"):
                reply = litellm.stream_chunk_builder([chunk async for chunk in reply])
        except (litellm.NotFoundError, litellm.BadRequestError):
            reply = None
        await asyncio.wait_for(logged.get(), 60)
        return reply

    def asking(question):
        return [{"role": "user", "content": question}]

    as_a_health_check = {"tags": [HEALTH_TAG], "user_api_key_alias": HEALTH_TAG}  # by its proxy
    tools = [{"type": "function", "function": WEATHER}]
    history = [{"role": "system", "content": "Be brief."}, *asking("Is it warm in Oslo?")]
    answer = (await call(messages=history, tools=tools)).choices[0].message
    result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "4 degrees"}
    history += [answer.model_dump(exclude_none=True), result]
    answer = (await call(messages=history, tools=tools)).choices[0].message
    history += [answer.model_dump(exclude_none=True), *asking("And in Rome?")]
    await call(messages=history, tools=tools)
    # The scripted server streams no chats and has no other API, so LiteLLM answers these itself.
    await call(messages=asking("Name a colour."), user="bo", stream=True, mock_response="Dark red.")
    await call(
        litellm.aresponses, input="Name a fish.", instructions="Be kind.", mock_response="Cod."
    )
    await call(litellm.aembedding, input=["Embed this."], mock_response=[0.5])
    await call(messages=asking("This one is refused."))
    await call(messages=asking("Is this ours?"), extra_body={"rid": "draftset-1"})
    await call(messages=asking("Alive?"), metadata=as_a_health_check)
    litellm.turn_off_message_logging = True
    await call(messages=asking("This one is private."))
    tracing.shutdown()


def tracer_provider(name):
    from opentelemetry.exporter.otlp.json.file import FileSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    exporter = FileSpanExporter(FOLDER / name)
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    return provider


def through_the_sdk():
    from opentelemetry.exporter.otlp.json.file._log_exporter import FileLogExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from opentelemetry.util.genai import types
    from opentelemetry.util.genai.handler import TelemetryHandler

    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_AND_EVENT"
    tracing, logging = tracer_provider("spans.jsonl"), LoggerProvider()
    console = ConsoleSpanExporter(out=(FOLDER / "console.json").open("w"))
    tracing.add_span_processor(SimpleSpanProcessor(console))
    logging.add_log_record_processor(
        BatchLogRecordProcessor(FileLogExporter(FOLDER / "events.jsonl"))
    )
    handler = TelemetryHandler(
        tracer_provider=tracing, logger_provider=logging, instrumentation_scope_name="rig"
    )
    calling = types.ToolCallRequestPart(arguments={"city": "Oslo"}, name="weather", id="c1")
    turns = [
        ("user", [types.TextPart("Is it warm in Oslo?")]),
        ("assistant", [types.ReasoningPart("Look it up."), calling]),
        ("tool", [types.ToolCallResponsePart(response="4 degrees", id="c1")]),
        ("assistant", [types.TextPart("No.")]),
    ]
    with tracing.get_tracer("rig").start_as_current_span("GET /ask"):
        for end in (1, 3):
            with handler.inference("openai", request_model="m") as call:
                call.attributes |= {"user.id": USER, "client.address": ADDRESS}
                call.system_instruction = [types.TextPart("Be brief.")]
                call.tool_definitions = [types.FunctionToolDefinition(**WEATHER)]
                call.input_messages = [types.InputMessage(*turn) for turn in turns[:end]]
                call.output_messages = [types.OutputMessage(*turns[end], "stop")]
        handler.embedding("openai", request_model="e").stop()
        failing = handler.inference("openai", request_model="m")
        failing.input_messages = [types.InputMessage(*turns[0])]
        failing.fail(TimeoutError())
    tracing.shutdown()
    logging.shutdown()


if __name__ == "__main__":
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    sys.addaudithook(stay_on_loopback)
    atexit.register(lambda: (FOLDER / "reached.json").write_text(json.dumps(sorted(reached))))
    asyncio.run(through_litellm())
    through_the_sdk()
