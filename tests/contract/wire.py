"""Plain HTTP, and the comparison of two servers' answers."""

import json
import urllib.error
import urllib.request
from dataclasses import dataclass

from tests.rig.processes import LOOPBACK
from tests.rig.recorded import events

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


@dataclass(frozen=True)
class Wire:
    url: str
    model: str = "tiny"

    def send(self, path, body=None):
        """(status, JSON or text). A GET unless there is a body."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            response = LOOPBACK.open(request, timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        if response.headers.get_content_type() == "text/event-stream":
            return response.status, events(text)
        is_json = "json" in response.headers.get("Content-Type", "") and text
        return response.status, json.loads(text) if is_json else text

    def chat(self, **body):
        return self.send(CHAT, {"model": self.model, "messages": QUESTION, "temperature": 0} | body)

    def complete(self, ids, **body):
        """vLLM's way to send ids."""
        usual = {"model": self.model, "prompt": ids, "temperature": 0, "max_tokens": 100}
        return self.send("/v1/completions", usual | {"return_token_ids": True} | body)

    def generate(self, input_ids, rid=None, stream=False, **sampling):
        body = {"input_ids": input_ids, "sampling_params": {"temperature": 0} | sampling}
        body |= {"stream": True} if stream else {}
        return self.send("/generate", body | ({"rid": rid} if rid else {}))


def shape(value):
    """The field names and types, without the values."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value[:1]]
    return "number" if type(value) in (int, float) else type(value).__name__


def narrowed(real, scripted):
    """The real answer, less the fields that the scripted server does not imitate."""
    if isinstance(real, dict) and isinstance(scripted, dict):
        return {key: narrowed(real[key], scripted[key]) for key in scripted if key in real}
    if isinstance(real, list) and isinstance(scripted, list) and scripted:
        return [narrowed(item, scripted[0]) for item in real]
    return real
