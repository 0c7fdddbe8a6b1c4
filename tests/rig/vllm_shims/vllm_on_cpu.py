"""Imported through a .pth file by every process of the test vLLM environment."""

import os
import sys
import types

for name, value in {
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",  # otherwise it looks for an outward address
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}.items():
    os.environ.setdefault(name, value)

# PyPI's torchvision is a CUDA build, and beside a CPU torch this one module of it cannot load.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("torchvision._meta_registrations")
