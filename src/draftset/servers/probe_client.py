"""The probes' requests. They go through the openai SDK, to see what any user's client will see."""

import asyncio
import json
import shlex
import ssl
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
import openai

from draftset.records import Call, Message, Tool
from draftset.servers.chat import Completion
from draftset.servers.connection import Connection, own_request_id
from draftset.servers.engine import Busy, Fault, Invalid, Unsupported
from draftset.servers.requests import request_body

T = TypeVar("T")

QUESTION: list[Message] = [{"role": "user", "content": "What is 2+2?"}]
TALK: list[Message] = [
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Hello! How can I help?"},
    *QUESTION,
]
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


async def patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """Tries again after any fault that may pass."""
    for failures in range(TRIES):
        try:
            async with asyncio.timeout(SECONDS):
                return await ask()
        except (Invalid, Unsupported):
            raise
        except TimeoutError:
            raise Fault(f"no reply after {SECONDS} s") from None
        except Fault as fault:
            last = fault
            await asyncio.sleep(0.1 * 2**failures * isinstance(fault, Busy))
    raise last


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
        body["rid"] = own_request_id()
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
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                raise Invalid(self.connection.redact(str(error))) from None
            except (openai.APIError, msgspec.DecodeError) as error:
                raise Fault(self.connection.redact(str(error))) from None
