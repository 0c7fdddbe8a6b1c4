"""Plain text continued through /v1/completions, with the odds of each token."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct

from draftset.servers.connection import Connection
from draftset.servers.engine import Fault

_TRIES = 3


class Choice(NamedTuple):
    """One sampled token, in log-probabilities."""

    taken: float
    likeliest: dict[str, float]


class _Logprobs(Struct):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float] | None] = []


class _Text(Struct):
    logprobs: _Logprobs | None = None


class _Texts(Struct):
    choices: list[_Text]


async def continuations(
    connection: Connection, model: str, prompts: list[str], options: dict[str, Any], timeout: float
) -> list[list[Choice]]:
    """One for each prompt, or none at all: some servers and some drafts give no odds."""
    answers = await asyncio.gather(
        *(_continue(connection, {"model": model, "prompt": p} | options, timeout) for p in prompts)
    )
    return answers if all(answers) else []


async def _continue(connection: Connection, body: dict[str, Any], timeout: float) -> list[Choice]:
    texts: list[_Text] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for _ in range(_TRIES):
                with suppress(Fault):
                    texts = (await connection.generate("/v1/completions", body, _Texts)).choices
                    break
    odds = (texts[0].logprobs if texts else None) or _Logprobs()
    pairs = zip(odds.token_logprobs, odds.top_logprobs, strict=False)
    return [Choice(taken, top) for taken, top in pairs if taken is not None and top]
