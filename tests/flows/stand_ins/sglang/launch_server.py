"""Stands in for `python -m sglang.launch_server`: it starts the scripted server in a second."""

import argparse
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--model-path", "--served-model-name", "--host", "--port", "--ms-per-token"):
    parser.add_argument(flag)
for flag in ("--reasoning-parser", "--tool-call-parser", "--speculative-algorithm"):
    parser.add_argument(flag)
flags = parser.parse_args()

gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
if gpus in os.environ.get("BROKEN_GPUS", "").split():
    sys.exit("RuntimeError: CUDA error: uncorrectable ECC error encountered")
Path(os.environ["PID_FILE"].format(gpus=gpus)).write_text(str(os.getpid()))
scripted = ["-m", "tests.rig.scripted", "--port", flags.port, "--ms-per-token", flags.ms_per_token]
os.execv(sys.executable, [sys.executable, *scripted, *os.environ.get("SCRIPTED", "").split()])
