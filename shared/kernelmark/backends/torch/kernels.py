"""The kernels that every torch backend has."""

from functools import partial
from typing import Any

import torch

from kernelmark.algorithms import plain
from kernelmark.backends.torch.device import Torch
from kernelmark.registry import kernel
from kernelmark.workloads import Case


def framework(device: Any) -> plain.Framework:
    return plain.Framework(
        xp=torch,
        constant=partial(torch.tensor, device=device),
        cast=lambda array, dtype: array.to(dtype),
        softmax=lambda logits: logits.softmax(-1),
        norm=lambda x: x.norm(dim=(-2, -1), keepdim=True),
    )


def eager(case: Case, backend: Torch) -> plain.Function:
    backend.require(plain.scratch_bytes(case, case.item_size))
    return plain.FORMULAS[case.workload](case, framework(backend.torch_device))


def register(backend: str) -> None:
    for workload in plain.FORMULAS:
        kernel(workload, backend=backend, baseline=True)(eager)
