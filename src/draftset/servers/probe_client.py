"""The probes' requests. They go through the openai SDK, to see what any user's client will see."""

import json
import shlex
import ssl
from functools import cache
from typing import Any

import msgspec
import openai

from draftset.records import Call, Message, Tool
from draftset.servers.chat import Completion, request_body
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault

QUESTION: list[Message] = [{"role": "user", "content": "What is 2+2?"}]
WEATHER_QUESTION: list[Message] = [{"role": "user", "content": "What is the weather in Paris?"}]
WEATHER_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
    },
}
TRIES = 5
SECONDS = 600  # a server that others use too may queue us for a while

_tls = cache(ssl.create_default_context)  # each takes 50 ms, and a fleet's probes ask for hundreds


class Refused(Fault):
    """The server does not accept our key."""


class ProbeClient:
    def __init__(self, connection: Connection, model: str, key_variable: str) -> None:
        self.connection = connection
        self.model = model
        self._key_variable = key_variable or "SGLANG_API_KEY"

    async def chat(self, call: Call) -> Completion:
        """Raises a Fault if no whole reply comes in several tries."""
        for _ in range(TRIES):
            completion = await self._complete(request_body(self.model, call))
            choice = completion.choices[0]
            if choice.finish_reason != "abort" and choice.matched_stop != "NaN happened":
                return completion
        raise Fault("every reply is aborted or ends in a NaN")

    def curl(self, call: Call, **extra: Any) -> str:
        body = {"model": self.model, "messages": call.messages} | extra
        body |= {"tools": call.tools} if call.tools else {}
        body |= {"chat_template_kwargs": call.template_options} if call.template_options else {}
        return self.curl_to("/v1/chat/completions", body)

    def curl_to(self, path: str, body: dict[str, Any] | None = None) -> str:
        words = ["curl -s", shlex.quote(self.connection.url + path)]
        if self.connection.api_key:
            words.append(f'-H "Authorization: Bearer ${self._key_variable}"')
        if body:
            words += ["-H 'Content-Type: application/json' -d", shlex.quote(json.dumps(body))]
        return " ".join(words)

    async def _complete(self, body: dict[str, Any]) -> Completion:
        async with openai.AsyncOpenAI(
            base_url=f"{self.connection.url}/v1",
            api_key=self.connection.api_key or "none",
            max_retries=TRIES - 1,
            timeout=SECONDS,
            # As generation connects.
            http_client=openai.DefaultAioHttpClient(trust_env=False, verify=_tls()),
        ) as client:
            try:
                response = await client.chat.completions.with_raw_response.create(
                    model=body.pop("model"), messages=body.pop("messages"), extra_body=body
                )
                return msgspec.json.decode(response.content, type=Completion)
            except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
                raise Refused(f"HTTP {error.status_code}") from None
            except (openai.APIError, msgspec.DecodeError) as error:
                raise Fault(self.connection.redact(str(error))) from None
