"""`eager` and `compiled`: each workload's plain formula, as it is written and through `torch.compile`."""

from functools import partial
from typing import Any

import torch

from kernelmark.algorithms import plain
from kernelmark.backends.torch.device import Torch
from kernelmark.errors import Unsupported
from kernelmark.workloads import Case


def framework(device: Any) -> plain.Framework:
    return plain.Framework(
        xp=torch,
        constant=partial(torch.tensor, device=device),
        cast=lambda array, dtype: array.to(dtype),
        softmax=lambda logits: logits.softmax(-1),
        norm=lambda x: torch.linalg.vector_norm(x, dim=(-2, -1), keepdim=True),
    )


def compile_static(function: plain.Function, backend: Torch, fullgraph: bool = True) -> plain.Function:
    """`torch.compile` in its default mode, for the case's own shapes."""
    if backend.device.kind == "cpu":
        from torch._inductor import cpp_builder, exc

        try:
            cpp_builder.get_cpp_compiler()
        except exc.InvalidCxxCompiler:
            raise Unsupported("torch.compile needs a C++ compiler on the CPU: install g++, or set CXX") from None
    return torch.compile(function, fullgraph=fullgraph, dynamic=False)


def eager(case: Case, backend: Torch) -> plain.Function:
    backend.require(plain.scratch_bytes(case, case.item_size))
    return plain.FORMULAS[case.workload](case, framework(backend.torch_device))


def compiled(case: Case, backend: Torch) -> plain.Function:
    return compile_static(eager(case, backend), backend)
