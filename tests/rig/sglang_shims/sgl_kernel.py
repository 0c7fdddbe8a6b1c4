"""Stands in for the CUDA-only sgl-kernel wheel: anything imports, and calling a kernel raises."""

import importlib.machinery
import sys

import torch

__path__ = []
LOW_32_BITS = 0xFFFFFFFF


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is not available on the CPU")

    return missing


class _AnySubmodule:
    def find_spec(self, name, path, target=None):
        # SGLang has a fallback of its own for scalar_type, which it takes on ImportError.
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_AnySubmodule())


def _rotate(value, bits):
    return ((value << bits) | (value >> (32 - bits))) & LOW_32_BITS


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _murmur3(seed: torch.Tensor, positions: torch.Tensor, cols: torch.Tensor) -> torch.Tensor:
    """The one kernel that must work: without it a seeded request kills the 1.0.1 scheduler."""
    seeds = seed.to(torch.int64)[:, None]
    words = (
        seeds & LOW_32_BITS,
        (seeds >> 32) & LOW_32_BITS,
        positions.long()[:, None],
        cols.long()[None, :],
    )
    state = 0
    for word in words:
        mixed = _rotate(word * 0xCC9E2D51 & LOW_32_BITS, 15) * 0x1B873593 & LOW_32_BITS
        state = (_rotate(state ^ mixed, 13) * 5 + 0xE6546B64) & LOW_32_BITS
    state = state ^ 16
    state = (state ^ state >> 16) * 0x85EBCA6B & LOW_32_BITS
    state = (state ^ state >> 13) * 0xC2B2AE35 & LOW_32_BITS
    return (state ^ state >> 16).to(torch.uint32)
