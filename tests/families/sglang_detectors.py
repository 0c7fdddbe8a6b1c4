"""Run by SGLang's Python: [[reasoning parser, tool parser, text, tools], ...] in, views out."""

import json
import sys

from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

views = []
for reasoning_parser, tool_parser, text, tools in json.load(sys.stdin):
    thought, answer = ReasoningParser(reasoning_parser).parse_non_stream(text)
    parser = FunctionCallParser([Tool(**tool) for tool in tools], tool_parser)
    content, calls = parser.parse_non_stream(answer)
    views.append([thought, content, [[call.name, json.loads(call.parameters)] for call in calls]])
print(json.dumps(views))
