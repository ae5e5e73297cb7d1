"""`eager` and `compiled`: each workload's plain formula, as it is written and through `torch.compile`."""

from functools import partial
from typing import Any

import torch

from kernelmark.algorithms import plain
from kernelmark.backend import Array
from kernelmark.backends.torch.device import Torch
from kernelmark.workloads import Case


def _add_product(term: Array, a: Array, b: Array, **scales: float) -> Array:
    """As `torch.optim.Muon` does it: the sum is the product's epilogue, and costs no pass over memory of its own."""
    return (torch.addmm if term.ndim == 2 else torch.baddbmm)(term, a, b, **scales)


def framework(device: Any) -> plain.Framework:
    return plain.Framework(
        xp=torch,
        constant=partial(torch.tensor, device=device),
        cast=lambda array, dtype: array.to(dtype),
        softmax=lambda logits: logits.softmax(-1),
        logsumexp=lambda logits: logits.logsumexp(-1),
        norm=lambda x: torch.linalg.vector_norm(x, dim=(-2, -1), keepdim=True),
        add_product=_add_product,
        float32=torch.float32,
    )


def compile_static(
    function: plain.Function, backend: Torch, fullgraph: bool = True, dtype: str = "float32"
) -> plain.Function:
    """`torch.compile` in its default mode, for the case's own shapes and dtype."""
    backend.require_compiler(dtype)
    return torch.compile(function, fullgraph=fullgraph, dynamic=False)


def eager(case: Case, backend: Torch) -> plain.Function:
    backend.require(plain.scratch_bytes(case, case.item_size))
    return plain.FORMULAS[case.workload](case, framework(backend.torch_device))


def compiled(case: Case, backend: Torch) -> plain.Function:
    return compile_static(eager(case, backend), backend, dtype=case.dtype)
