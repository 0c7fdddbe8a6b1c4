"""Runs a server's own entry point, and ends it as soon as it has read its flags.

This file's text is run by the recipe's Python on the GPU box, so it may use only the standard
library of Python 3.9, and the server's own modules.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

REFUSED = "refused: "

# Of the parsed flags, and whether there is an API key. Empty if it has none.
Objection = Callable[[argparse.Namespace, bool], str]


def try_flags(module: str, option: str, objection: Objection, keyed: bool) -> None:
    parse = argparse.ArgumentParser.parse_args

    def refuse(_: object, message: str) -> NoReturn:
        sys.exit(REFUSED + message)

    def parse_and_end(parser: argparse.ArgumentParser, *arguments: Any, **options: Any) -> Any:
        parsed = parse(parser, *arguments, **options)
        if not hasattr(parsed, option):
            return parsed
        if message := objection(parsed, keyed):
            refuse(parser, message)
        os._exit(0)

    for name, method in (("parse_args", parse_and_end), ("error", refuse)):
        setattr(argparse.ArgumentParser, name, method)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def sglangs_objection(parsed: argparse.Namespace, keyed: bool) -> str:
    """0.5.9 makes this one in its tokenizer workers, which start once the weights have loaded."""
    if not keyed or getattr(parsed, "tokenizer_worker_num", 1) == 1:
        return ""
    with contextlib.suppress(OSError):
        server = Path(sys.modules["sglang"].__path__[0], "srt", "entrypoints", "http_server.py")
        if b"API key is not supported in multi-tokenizer mode" in server.read_bytes():
            return "--tokenizer-worker-num must be 1 with an API key. SGLang 1.0 allows more."
    return ""


def vllms_objection(parsed: argparse.Namespace, _: bool) -> str:
    """Its parser takes any parser's name. A version that is laid out otherwise is not checked."""
    with contextlib.suppress(ImportError, AttributeError):
        serve = importlib.import_module("vllm.entrypoints.cli.serve")
        try:
            serve.validate_parsed_serve_args(parsed)
        except (TypeError, ValueError) as error:
            return str(error)
    for option, plugin, module, manager in (
        ("reasoning_parser", "reasoning_parser_plugin", "reasoning", "ReasoningParserManager"),
        ("tool_call_parser", "tool_parser_plugin", "tool_parsers", "ToolParserManager"),
    ):
        with contextlib.suppress(ImportError, AttributeError):
            known = getattr(importlib.import_module(f"vllm.{module}"), manager).list_registered()
            name = getattr(parsed, option)
            if name and name not in known and not getattr(parsed, plugin):
                flag, choices = option.replace("_", "-"), ", ".join(known)
                return f"argument --{flag}: invalid choice: {name!r} (choose from {choices})"
    return ""
