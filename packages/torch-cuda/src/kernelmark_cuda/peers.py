"""The kernels that ship with PyTorch: the adapter's own, SDPA pinned to each fused operator, and FlexAttention."""

from functools import partial
from typing import Any

from torch.nn.attention import SDPBackend

from kernelmark.algorithms.plain import padding_fault
from kernelmark.backends.torch import sdpa
from kernelmark.backends.torch.device import Torch
from kernelmark.backends.torch.kernels import register
from kernelmark.errors import Unsupported
from kernelmark.registry import FEATURES, Plan, kernel
from kernelmark.workloads import Attention

PINNED = {
    "sdpa-flash": SDPBackend.FLASH_ATTENTION,
    "sdpa-cudnn": SDPBackend.CUDNN_ATTENTION,
    "sdpa-efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def pinned_sdpa(operator: Any, case: Attention, backend: Torch) -> Plan:
    if backend.device.kind == "cpu" and operator != SDPBackend.FLASH_ATTENTION:
        raise Unsupported("needs an NVIDIA GPU")
    return sdpa.plan(case, backend, operator)


def flex(case: Attention, backend: Torch, tma: bool = True) -> Plan:
    if backend.device.kind == "cpu" and case.needed_features:
        raise Unsupported("FlexAttention's CPU kernel has no backward pass and no log-sum-exp")
    if backend.device.kind == "cpu" and backend.device.notice:
        raise Unsupported("needs an NVIDIA GPU, or --device cpu for its CPU kernel, which is slow to compile")
    from kernelmark_cuda.flex import plan  # slow to import

    return plan(case, backend, tma)


register("torch-cuda")
for name, operator in PINNED.items():
    kernel("attention", backend="torch-cuda", name=name, known_fault=sdpa.known_fault)(partial(pinned_sdpa, operator))
kernel("attention", backend="torch-cuda", known_fault=padding_fault, features=FEATURES)(flex)
