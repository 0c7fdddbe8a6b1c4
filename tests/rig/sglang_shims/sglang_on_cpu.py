"""Imported through a .pth file by every process of a test SGLang environment."""

import gc
import multiprocessing
import os
import sys
import types

for name, value in {
    "SGLANG_USE_CPU_ENGINE": "1",  # without it, 1.0.1 imports vllm for RoPE
    "CUDA_VISIBLE_DEVICES": "",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "SGLANG_HOST_IP": "127.0.0.1",  # otherwise it looks for an outward address
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}.items():
    os.environ.setdefault(name, value)

# PyPI's torchvision is a CUDA build. Beside a CPU torch its C++ ops do not load, and this one
# module then raises "operator torchvision::nms does not exist". Text models never use those ops.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("torchvision._meta_registrations")

gc.set_threshold(200_000)  # by default, collecting takes an eighth of the imports' time

# SGLang spawns its scheduler and its detokenizer, and each imports everything again, which is half
# of a start. So they are forked, but for a test of what a spawned process inherits.
if "RIG_SPAWN" not in os.environ:
    multiprocessing.set_start_method("fork", force=True)
    multiprocessing.set_start_method = lambda method, force=False: None
