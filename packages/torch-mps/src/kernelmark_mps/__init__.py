"""Kernelmark on Apple GPUs, through PyTorch's MPS device."""

from kernelmark.backend import Ecosystem
from kernelmark.backends.torch import ENVIRONMENT, WORKLOADS

ECOSYSTEM = Ecosystem(
    name="torch-mps",
    backend="kernelmark_mps.backend:open_backend",
    kernels=("kernelmark_mps.kernels",),
    suites=("sdpa",),
    workloads=WORKLOADS,
    slow_to_build=("compiled",),
    # Read as torch loads. With it, an operator that MPS lacks would run on the CPU and be timed as the GPU's.
    environment=ENVIRONMENT | {"PYTORCH_ENABLE_MPS_FALLBACK": "0"},
)
