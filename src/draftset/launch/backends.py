"""A backend is a row of data that says how one kind of server is launched, and in what words."""

from collections.abc import Callable
from dataclasses import dataclass

from draftset.families.family import Family
from draftset.launch import flag_check


@dataclass(frozen=True)
class Split:
    """One way to spread a server over GPUs."""

    spellings: tuple[str, ...]
    unless: str = ""
    """A flag with which it shares the tensor-parallel GPUs, and takes none of its own."""


@dataclass(frozen=True)
class Backend:
    name: str
    """For messages. In lower case, it names a unit and its account where nothing else does."""
    module: str
    """What `python -m` runs."""
    before_model: str
    """The flag or the subcommand that the weights' path follows."""
    served_name: Callable[[str], str]
    """What the server is to call a model with this id."""
    reasoning_parser: Callable[[Family], str]
    tool_parser: Callable[[Family], str]
    """Both in the server's own spelling, and empty where the family does not say."""
    tool_switch: str
    """A flag without which the tool parser is not used."""
    reasoning_field: str
    """Of a chat message."""
    greedy_fix: str
    """What to do about a server that is greedy at any temperature."""
    key_variable: str
    keyed_start: tuple[str, ...]
    """Statements for `python -c` that start the server with the key in `key_variable`, and never
    without one. A unit holds them, so they have no ", \\, $ or %."""
    default_port: int
    """For a unit. A process picks a free one."""
    parsed_option: str
    """An option that only the server's own argument parser has. Flags are tried before the load
    by running the module until a parser returns it."""
    objection: flag_check.Objection
    """Finds what that parser lets through, and the server refuses later."""
    fatal_line: str
    """A regular expression for a line of the log that means the server's end."""
    splits: tuple[Split, ...]
    """A server uses as many GPUs as the product of these. The first is tensor parallelism."""
    across_nodes: str
    """Flags for each node of a server that has several. `meeting` is the `head` node's address
    with its `meeting_port`, and the ports after that one are free too."""
    beyond_head: str
    """Further flags for each node but the first."""


SGLANG = Backend(
    name="SGLang",
    module="sglang.launch_server",
    before_model="--model-path",
    # It reads `a:b` as a LoRA adapter, and refuses to be named so.
    served_name=lambda model_id: model_id.replace(":", "-"),
    reasoning_parser=lambda family: family.reasoning_parser,
    tool_parser=lambda family: family.tool_call_parser,
    tool_switch="",
    reasoning_field="reasoning_content",
    greedy_fix="SGLang verifies a draft greedily on AMD GPUs and on the CPU. Start it without the "
    "draft, or with --speculative-use-rejection-sampling.",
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
    objection=flag_check.sglangs_objection,
    fatal_line=(
        r"^\[[^]]*\] (\w+ hit an exception|Initialization failed|\w+ watchdog timeout .*soft=False"
        r"|Rank \d+ scheduler is dead|Subprocess .* crashed)"
    ),
    splits=(
        Split(("--tp-size", "--tensor-parallel-size")),
        Split(("--pp-size", "--pipeline-parallel-size")),
        Split(("--dp-size", "--data-parallel-size"), unless="--enable-dp-attention"),
    ),
    across_nodes="--nnodes {nodes} --node-rank {rank} --dist-init-addr {meeting}",
    beyond_head="",
)

VLLM = Backend(
    name="vLLM",
    module="vllm.entrypoints.cli.main",  # what the `vllm` command runs
    before_model="serve",
    served_name=str,
    reasoning_parser=lambda family: family.vllm_reasoning_parser or "",
    tool_parser=lambda family: family.vllm_tool_parser or "",
    tool_switch="--enable-auto-tool-choice",
    reasoning_field="reasoning",
    greedy_fix="Start it without --speculative-config and --logits-processors, and check that no "
    "proxy sets the temperature.",
    key_variable="VLLM_API_KEY",
    # It reads the variable itself, and serves anyone if that is empty.
    keyed_start=(
        "import os, runpy, sys;",
        "os.environ.get('VLLM_API_KEY') or sys.exit('VLLM_API_KEY is not set');",
        "runpy.run_module('vllm.entrypoints.cli.main', run_name='__main__', alter_sys=True)",
    ),
    default_port=8000,
    parsed_option="model_tag",
    objection=flag_check.vllms_objection,
    fatal_line=(
        r"^.*ERROR .*\] ((WorkerProc|EngineCore) (failed to start|hit an exception"
        r"|encountered a fatal error)|Worker proc .* died unexpectedly)"
    ),
    splits=(
        Split(("--tensor-parallel-size", "-tp")),
        Split(("--pipeline-parallel-size", "-pp")),
        Split(("--data-parallel-size", "-dp")),
        Split(("--prefill-context-parallel-size", "-pcp")),
    ),
    across_nodes="--nnodes {nodes} --node-rank {rank} --master-addr {head} "
    "--master-port {meeting_port} --data-parallel-rpc-port {next_port}",
    beyond_head="--headless",
)

BACKENDS = {backend.name.lower(): backend for backend in (SGLANG, VLLM)}
