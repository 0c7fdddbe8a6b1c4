"""A backend is a row of data that says how one kind of server is launched."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from draftset.families.family import Family


@dataclass(frozen=True)
class Backend:
    name: str
    """For messages. In lower case, it names a unit that the recipe does not."""
    module: str
    """What `python -m` runs."""
    model_flag: str
    name_flag: str
    served_name: Callable[[str], str]
    """What the server is to call a model with this id."""
    parser_flags: Callable[[Family], Mapping[str, str | bool]]
    """Each with its value, or True if it takes none. An empty value leaves the flag out."""
    key_variable: str
    keyed_start: tuple[str, ...]
    """Statements for `python -c` that start the server with the key in `key_variable`. Empty if
    the server reads that variable itself. A unit holds them, so they have no ", \\, $ or %."""
    default_port: int
    """For a unit. A process picks a free one."""
    parsed_option: str
    """An option that only the server's own argument parser has. Flags are tried before the load
    by running the module until a parser returns it."""
    fatal_line: str
    """A regular expression for a line of the log that means the server's end."""


SGLANG = Backend(
    name="SGLang",
    module="sglang.launch_server",
    model_flag="--model-path",
    name_flag="--served-model-name",
    # It reads `a:b` as a LoRA adapter, and refuses to be named so.
    served_name=lambda model_id: model_id.replace(":", "-"),
    parser_flags=lambda family: {
        "--reasoning-parser": family.reasoning_parser,
        "--tool-call-parser": family.tool_call_parser,
    },
    key_variable="SGLANG_API_KEY",
    # It takes its key only as a flag, which `ps` shows to everyone, and 0.5.9 logs it. So the
    # flag is added inside the process, and taken out of each log record.
    keyed_start=(
        "import logging, os, runpy, sys;",
        "key = os.environ.pop('SGLANG_API_KEY', '') or sys.exit('SGLANG_API_KEY is not set');",
        "show = logging.Formatter.format;",
        "logging.Formatter.format = lambda *a: show(*a).replace(repr(key), '<key>');",
        "sys.argv.append('--api-key=' + key);",
        "runpy.run_module('sglang.launch_server', run_name='__main__', alter_sys=True)",
    ),
    default_port=30000,
    parsed_option="model_path",
    fatal_line=(
        r"^\[[^]]*\] (\w+ hit an exception|Initialization failed|\w+ watchdog timeout .*soft=False"
        r"|Rank \d+ scheduler is dead|Subprocess .* crashed)"
    ),
)
