"""Imported through a .pth file by every process of a test SGLang environment."""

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
