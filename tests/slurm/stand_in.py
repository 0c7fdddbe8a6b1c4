"""Stands in for SGLang's entry point or vLLM's. It notes how it was started in RECORDS, and then
is the scripted server. With STAND_IN it is `idle`, or fails on the rank that `crash-RANK` names."""

import argparse
import json
import os
import runpy
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
flags = ["--served-model-name", "--host", "--port", "--nnodes", "--node-rank", "--chat-template"]
if __spec__.name.startswith("vllm."):
    parser.add_argument("subcommand", choices=["serve"])
    parser.add_argument("model_tag")
    for flag in ("--enable-auto-tool-choice", "--headless"):
        parser.add_argument(flag, action="store_true")
    flags += [
        "--tensor-parallel-size",
        "--master-addr",
        "--master-port",
        "--data-parallel-rpc-port",
    ]
else:
    flags += ["--model-path", "--api-key", "--tp-size", "--dist-init-addr"]
for flag in (*flags, "--reasoning-parser", "--tool-call-parser"):
    parser.add_argument(flag)
given = vars(parser.parse_args())

job, rank = os.environ["SLURM_JOB_ID"], os.environ["SLURM_PROCID"]
draft = Path(os.environ["RECORDS"], f"{job}-{rank}.new")
draft.write_text(
    json.dumps(given | {"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv})
)
draft.rename(draft.with_suffix(".json"))

mode = os.environ.get("STAND_IN")
if mode == f"crash-{rank}":
    raise MemoryError(f"CUDA out of memory in process {os.getpid()}")
if mode:
    print("Loading.", flush=True)
    time.sleep(600)

sys.argv[1:] = ["--port", given["port"], "--reasoning-parser", given["reasoning_parser"]]
sys.argv += [f"--api-key={given['api_key']}"] if given["api_key"] else []
sys.argv += os.environ.get("SCRIPTED", "").split()
runpy.run_module("tests.rig.scripted", run_name="__main__")
