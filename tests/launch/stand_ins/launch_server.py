"""Stands in for SGLang's entry point or vLLM's: the same flags and habits, and no model.

Like SGLang 0.5.9 it logs its arguments, key included, and runs a child process. Every GET is
answered with what it was started with. STAND_IN picks a fault.
"""

import argparse
import json
import logging
import os
import signal
import socketserver
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

FAULT = os.environ.get("STAND_IN", "")
if tries := os.environ.get("STAND_IN_TRIES"):
    with open(tries, "a") as file:  # noqa: PTH123
        file.write("start\n" if "--port" in sys.argv else "check\n")
if FAULT == "slow-import":
    time.sleep(1)
if FAULT == "broken-import":
    raise ImportError("libcudart.so.13: cannot open shared object file")

parser = argparse.ArgumentParser()
if __spec__.name.startswith("vllm."):
    parser.add_argument("subcommand", choices=["serve"])
    parser.add_argument("model_tag")
    parser.add_argument("--enable-auto-tool-choice", action="store_true")
else:
    parser.add_argument("--model-path", required=True)
    parser.add_argument("--speculative-algorithm")
parser.add_argument("--port", type=int)
parser.add_argument("--trust-remote-code", action="store_true")
for flag in ("--reasoning-parser", "--tool-call-parser"):
    parser.add_argument(flag, choices=["kimi_k2", "qwen3"])
for flag in ("--host", "--served-model-name", "--api-key", "--tp-size", "--chat-template"):
    parser.add_argument(flag)
server_args = parser.parse_args()

logging.basicConfig(level=logging.INFO)
logging.info(f"{server_args=}")
if FAULT == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"])
if FAULT == "crash":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        facts = {"pid": os.getpid(), "child": child.pid, "env": dict(os.environ)}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(vars(server_args) | facts).encode())


socketserver.TCPServer.allow_reuse_address = True
# Loopback whatever --host says, so that no test opens a port to the network.
socketserver.TCPServer(("127.0.0.1", server_args.port), Handler).serve_forever()
