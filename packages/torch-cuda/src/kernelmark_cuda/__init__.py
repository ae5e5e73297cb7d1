"""Kernelmark on NVIDIA GPUs, and its Triton kernels as a library."""

from importlib import import_module
from pathlib import Path
from typing import Any

from kernelmark.backend import Ecosystem
from kernelmark.backends.torch import ENVIRONMENT, WORKLOADS

ECOSYSTEM = Ecosystem(
    name="torch-cuda",
    backend="kernelmark_cuda.backend:open_backend",
    kernels=(
        "kernelmark_cuda.peers",
        *(f"kernelmark_cuda.{p}.kernels" for p in ("muon", "attend") if Path(__path__[0], p, "kernels.py").exists()),
    ),
    suites=("muon",),
    workloads=WORKLOADS,
    environment=ENVIRONMENT,
)

# Loaded on first use: the supervisor reads this module, and must not import torch.
_HOMES = {
    "attention": "attend",
    "decay_attention": "attend",
    "fast_newtonschulz": "muon",
    "matmul_transpose": "muon",
    "matmul_transpose_assign": "muon",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelmark_cuda' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"kernelmark_cuda.{_HOMES[name]}"), name)
    return globals()[name]
