"""Kernelmark on NVIDIA GPUs, and its Triton kernels as a library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelmark.backend import Ecosystem
from kernelmark.backends.torch import ENVIRONMENT, WORKLOADS

if TYPE_CHECKING:
    from kernelmark_cuda.attend import attention, decay_attention
    from kernelmark_cuda.muon import fast_newtonschulz, matmul_transpose, matmul_transpose_assign

__all__ = ["attention", "decay_attention", "fast_newtonschulz", "matmul_transpose", "matmul_transpose_assign"]

ECOSYSTEM = Ecosystem(
    name="torch-cuda",
    backend="kernelmark_cuda.backend:open_backend",
    kernels=("kernelmark_cuda.peers", "kernelmark_cuda.muon.kernels", "kernelmark_cuda.attend.kernels"),
    suites=("muon",),
    workloads=WORKLOADS,
    slow_to_build=("compiled", "flex"),
    environment=ENVIRONMENT,
)


def __getattr__(name: str) -> Any:
    """Load a function on first use: the supervisor reads this module, and must not import torch."""
    if name not in __all__:
        raise AttributeError(f"module 'kernelmark_cuda' has no attribute {name!r}")
    home = "attend" if name.endswith("attention") else "muon"
    globals()[name] = getattr(import_module(f"kernelmark_cuda.{home}"), name)
    return globals()[name]
