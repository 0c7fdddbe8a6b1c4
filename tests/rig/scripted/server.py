"""The HTTP side: routes, faults on the wire, outages, and the control endpoint."""

import asyncio
import os
import signal
import uuid
from dataclasses import replace
from functools import partial

import msgspec
from aiohttp import web

from tests.rig.background import reset
from tests.rig.scripted import bodies, information, limits, model, parsers
from tests.rig.scripted.engine import Ask
from tests.rig.scripted.prompts import Prompt, Refusal, offered_tools, tokenizer
from tests.rig.scripted.settings import Rule
from tests.rig.scripted.streams import DONE, Stream, event

HOST = "127.0.0.1"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
OPEN_PATHS = ("/health", "/health_generate", "/metrics")
DROPPED_BY_THE_ROUTER = ("rid", "return_token_ids", "return_meta_info", "return_prompt_token_ids")
ROUTERS_PLAIN_TEXT_PAGES = ("/v1/models", "/get_server_info")  # JSON, but not labelled so
NO_AUTO_TOOLS = (
    '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
)
SAMPLING_KEYS = {
    *("max_new_tokens", "min_new_tokens", "n", "temperature", "top_p", "top_k", "min_p"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "sampling_seed"),
    *("stop", "stop_token_ids", "stop_regex", "ignore_eos", "no_stop_trim"),
    *("skip_special_tokens", "spaces_between_special_tokens", "stream_interval"),
}


def respond(body, status=200, headers=None):
    if isinstance(body, str):
        return web.Response(text=body, status=status)
    encoded = msgspec.json.encode(body)
    return web.Response(
        body=encoded, status=status, headers=headers, content_type="application/json"
    )


class Server:
    def __init__(self, engine, port):
        self.engine = engine
        self._port = port
        self._listener = None
        self._comeback = None
        # Cancelling the handler is how a client's disconnect frees its slot.
        self._http = web.Server(self._route, handler_cancellation=True, access_log=None)
        worker = {
            CHAT: self._chat,
            COMPLETIONS: self._complete,
            "/generate": self._generate,
            "/tokenize": self._tokenize,
            "/v1/tokenize": self._tokenize,
            "/detokenize": self._detokenize,
            "/abort_request": self._abort,
            "/parse_function_call": self._parse_function_call,
            "/separate_reasoning": self._separate_reasoning,
        }
        self._actions = {
            "1.0.1": worker,
            "0.5.9": worker,
            "router": {CHAT: self._chat, COMPLETIONS: self._complete, "/generate": self._generate},
            "vllm": {
                path: worker[path] for path in (CHAT, COMPLETIONS, "/tokenize", "/detokenize")
            },
            "bare": {CHAT: self._chat},
        }

    async def listen(self):
        if not self._listener:
            loop = asyncio.get_running_loop()
            self._listener = await loop.create_server(self._http, HOST, self._port, backlog=4096)

    async def listen_for_control(self, port):
        """A second port, which stays open through an outage."""
        control = web.Server(self._control, access_log=None)
        await asyncio.get_running_loop().create_server(control, HOST, port)

    def go_down(self, seconds=None):
        if self._listener:
            self._listener.close()
            self._listener = None
        for connection in self._http.connections:
            reset(connection.transport)
        if self._comeback:
            self._comeback.cancel()
        if seconds is not None:
            self._comeback = asyncio.create_task(self._come_back(seconds))

    async def _come_back(self, seconds):
        await asyncio.sleep(seconds)
        await self.listen()

    async def _route(self, request):
        settings, path = self.engine.settings, request.path
        if path.startswith("/control/"):
            return await self._control(request)
        authorized = request.headers.get("Authorization") == f"Bearer {settings.api_key}"
        is_open = not path.startswith("/v1") if settings.vllm else path in OPEN_PATHS
        if settings.api_key and not authorized and not is_open:
            return respond({"error": "Unauthorized"}, 401)
        if path in ("/health", "/health_generate"):
            text = "OK" if settings.dialect == "router" else ""
            return respond(text, 200 if settings.healthy else 503)
        if page := information.PAGES[settings.dialect].get(path):
            response = respond(page(self.engine))
            if settings.dialect == "router" and path in ROUTERS_PLAIN_TEXT_PAGES:
                response.content_type = "text/plain"
            return response
        if action := self._actions[settings.dialect].get(path):
            try:
                body = await _json(request)
                if body.get("stream") and (path == CHAT or not settings.streams):
                    raise Refusal(400, "This server does not stream.")
                async with asyncio.timeout(settings.proxy_timeout):
                    return await action(request, body)
            except TimeoutError:
                if request.writer.output_size:  # a stream has begun, and can only be cut
                    reset(request.transport)
                return respond("upstream timed out", 504)
            except Refusal as error:
                return respond(bodies.refusal(error, path, settings), error.status, error.headers)
        return respond("" if settings.dialect == "router" else {"detail": "Not Found"}, 404)

    async def _chat(self, request, body):
        settings = self.engine.settings
        params = {key: value for key, value in body.items() if key not in ("messages", "tools")}
        if settings.dialect == "router":
            body = {key: value for key, value in body.items() if key not in DROPPED_BY_THE_ROUTER}
        if settings.dialect == "vllm" and body.get("model") not in (None, settings.model):
            raise Refusal(404, f"The model `{body['model']}` does not exist.")
        if settings.vllm and offered_tools(body) and not settings.tool_call_parser:
            raise Refusal(400, NO_AUTO_TOOLS)
        max_tokens = body.get("max_completion_tokens") or body.get("max_tokens")
        prompt = limits.truncated(Prompt.from_chat(body, settings), max_tokens, settings)
        ask = Ask(CHAT, _rid(body), prompt, params, max_tokens, body.get("seed"))
        result = await self.engine.answer(ask)
        return await self._deliver(request, result.rule, bodies.chat(body, ask, result, settings))

    async def _generate(self, request, body):
        settings, params = self.engine.settings, body.get("sampling_params") or {}
        if (unknown := params.keys() - SAMPLING_KEYS) and settings.dialect != "router":
            if settings.old:
                return respond("Internal Server Error", 500)
            return respond({"error": f"unknown field `{min(unknown)}`"}, 400)
        if body.get("input_ids"):
            prompt = Prompt.from_ids(body["input_ids"])
        elif body.get("text"):
            prompt = Prompt.from_text(body["text"])
        else:
            raise Refusal(400, "At least one of text, input_ids, or image should be provided")
        max_tokens, seed = params.get("max_new_tokens", 128), params.get("sampling_seed")
        prompt = limits.truncated(prompt, max_tokens, settings)
        ask = Ask("/generate", _rid(body), prompt, params, max_tokens, seed)
        if not body.get("stream"):
            result = await self.engine.answer(ask)
            return await self._deliver(request, result.rule, bodies.generate(ask, result, settings))
        stream = Stream(request, partial(bodies.chunk, ask, settings=settings))
        interval = 1 if settings.dialect == "router" else params.get("stream_interval", 1)
        try:
            result = await self.engine.answer(replace(ask, interval=interval, tell=stream.tell))
        except Refusal as error:
            if not (refusal := bodies.refusal_in_a_stream(error, settings)):
                raise
            await stream.write(event(refusal) + DONE)
            return stream.response
        return await self._end(request, result.rule, stream, stream.ending(result))

    async def _complete(self, request, body):
        settings, max_tokens = self.engine.settings, body.get("max_tokens", 16)
        if settings.dialect != "vllm" or not body.get("return_token_ids"):
            return respond(model.completion(body, settings.weights, settings.greedy))
        prompt = limits.truncated(Prompt.from_ids(body["prompt"]), max_tokens, settings)
        params = {key: value for key, value in body.items() if key != "prompt"}
        ask = Ask(COMPLETIONS, _rid(body), prompt, params, max_tokens, body.get("seed"))
        if not body.get("stream"):
            result = await self.engine.answer(ask)
            reply = bodies.completion(ask, result, 0) | bodies.usage(ask, result, settings)
            return await self._deliver(request, result.rule, reply)
        stream = Stream(request, partial(bodies.completion, ask))
        interval = body.get("stream_interval", 1)
        result = await self.engine.answer(replace(ask, interval=interval, tell=stream.tell))
        ending = stream.ending(result, {"choices": []} | bodies.usage(ask, result, settings))
        return await self._end(request, result.rule, stream, ending)

    async def _deliver(self, request, rule, reply):
        response = respond(reply)
        if rule.fault == "half":
            whole, response = response.body, web.StreamResponse(headers=response.headers)
            response.content_length = len(whole)
            await response.prepare(request)
            await response.write(whole[: len(whole) // 2])
        self._break(request, rule)
        return response

    async def _end(self, request, rule, stream, ending):
        if rule.fault not in ("kill", "reset"):
            await stream.write(ending[:40] if rule.fault == "half" else ending)
        self._break(request, rule)
        return stream.response

    def _break(self, request, rule):
        if rule.fault == "kill":
            if rule.down_for is None:
                os.kill(os.getpid(), signal.SIGKILL)
            self.go_down(rule.down_for)
        elif rule.fault == "reset":
            reset(request.transport)
        elif rule.fault == "half":
            request.transport.close()

    async def _tokenize(self, request, body):
        settings = self.engine.settings
        await asyncio.sleep(settings.tokenize_delay)
        if settings.tokenize_status:
            raise Refusal(settings.tokenize_status, "refused")
        if "prompt" in body:
            ids = Prompt.from_text(body["prompt"]).ids
        elif settings.old:
            raise Refusal(400, "1 validation error: ('body', 'prompt'): Field required")
        else:
            if settings.vllm:  # unlike its chat, this knows a history's reasoning by one name only
                for message in body.get("messages", ()):
                    message["reasoning_content"] = message.get("reasoning")
            ids = Prompt.from_chat(body, settings).ids
        return respond({"tokens": ids, "count": len(ids), "max_model_len": settings.context})

    async def _detokenize(self, request, body):
        if self.engine.settings.vllm:
            return respond({"prompt": tokenizer.decode(body["tokens"], skip_special_tokens=False)})
        skip = body.get("skip_special_tokens", True)
        return respond({"text": tokenizer.decode(body["tokens"], skip_special_tokens=skip)})

    async def _abort(self, request, body):
        if body.get("abort_all") or body.get("rid"):
            self.engine.abort("" if body.get("abort_all") else body["rid"])
        return respond("")

    async def _parse_function_call(self, request, body):
        old, text, found = self.engine.settings.old, body["text"], []
        if body.get("tool_call_parser") == "kimi_k2" and body.get("tools"):
            text, found = parsers.split_calls(text, old)
        calls = [
            {"tool_index": index if old else position, "name": name, "parameters": arguments}
            for position, (name, index, arguments) in enumerate(found)
        ]
        return respond({"normal_text": text, "calls": calls})

    async def _separate_reasoning(self, request, body):
        reasoning, text = "", body["text"]
        if body.get("reasoning_parser") == "kimi_k2":
            reasoning, text = parsers.split_reasoning(text, False, self.engine.settings.old)
        return respond({"reasoning_text": reasoning, "text": text})

    async def _control(self, request):
        """POST /control/COMMAND, with its keyword arguments as JSON."""
        engine = self.engine
        commands = {
            "set": engine.configure,
            "rule": lambda **fields: engine.rules.append(Rule(**fields)),
            "clear_rules": engine.rules.clear,
            "requests": lambda: engine.records,
            "stats": engine.stats,
            "forget": engine.forget,
            "outage": self.go_down,
            "restore": self.listen,
        }
        try:
            command = commands[request.path.removeprefix("/control/")]
            result = command(**msgspec.json.decode(await request.content.read() or b"{}"))
        except (KeyError, TypeError, ValueError) as error:
            return respond(repr(error), 400)
        return respond(await result if asyncio.iscoroutine(result) else result)


async def _json(request):
    try:
        return msgspec.json.decode(await request.content.read(), type=dict)
    except msgspec.DecodeError as error:
        raise Refusal(400, f"The body is not a JSON object: {error}") from None


def _rid(body):
    return body.get("rid") or uuid.uuid4().hex
