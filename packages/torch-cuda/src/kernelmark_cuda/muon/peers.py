"""Other projects' symmetric kernels, called as their users would call them."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from kernelmark.backends.torch.device import Torch
from kernelmark.errors import Unsupported
from kernelmark.registry import Plan
from kernelmark.workloads.gram import Gram
from kernelmark.workloads.matrix import MatrixCase
from kernelmark.workloads.newton_schulz import EPSILON, A, B, C, NewtonSchulz

Function = Callable[[torch.Tensor], torch.Tensor]

_REQUIREMENTS = {
    "flash_muon": "git+https://github.com/nil0x9/flash-muon",
    "emerging_optimizers": "emerging-optimizers",
}


def _load(module: str, case: MatrixCase, backend: Torch) -> ModuleType:
    package = module.partition(".")[0]
    if find_spec(package) is None:
        raise Unsupported(f"not installed; run nox with KERNELMARK_WITH={_REQUIREMENTS[package]}, or pip install that")
    if backend.device.kind != "cuda":
        raise Unsupported("needs an NVIDIA GPU")
    backend.require_compiler(case.dtype)  # both are written in Triton
    return import_module(module)


def _require_bfloat16(case: MatrixCase) -> None:
    if case.dtype != "bfloat16":
        raise Unsupported("takes bfloat16 only")


def _require_tma(case: MatrixCase) -> None:
    if case.rows % 8 or case.cols % 8 or case.layout == "sliced":
        raise Unsupported("needs a dense matrix whose sides are multiples of 8")


def _matrix_by_matrix(case: MatrixCase, function: Function) -> Function:
    return function if case.batch is None else lambda x: torch.stack([function(matrix) for matrix in x])


def flash_muon_gram(case: Gram, backend: Torch) -> Plan:
    flash_muon = _load("flash_muon", case, backend)

    def each(x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(case.output_shape)
        for matrix, result in zip(x, out, strict=True):
            flash_muon.matmul_transpose_assign(matrix, result)
        return out

    call = flash_muon.matmul_transpose if case.batch is None else each
    return Plan(call, precision="tf32" if case.dtype == "float32" else None)  # the default of `tl.dot`


def flash_muon_newton_schulz(case: NewtonSchulz, backend: Torch) -> Function:
    flash_muon = _load("flash_muon", case, backend)
    _require_bfloat16(case)
    return _matrix_by_matrix(case, lambda g: flash_muon.fast_newtonschulz(g, case.steps))


def emerging_gram(case: Gram, backend: Torch) -> Function:
    kernels = _load("emerging_optimizers.triton_kernels", case, backend)
    _require_bfloat16(case)
    _require_tma(case)
    return _matrix_by_matrix(case, kernels.tsyrk_ex)


def emerging_newton_schulz(case: NewtonSchulz, backend: Torch) -> Function:
    """Its own steps. Its `newton_schulz` wraps them in float32 copies, which the other kernels don't pay for."""
    steps = _load("emerging_optimizers.orthogonalized_optimizers.muon_utils", case, backend)
    _require_bfloat16(case)
    if case.batch is None:
        _require_tma(case)
    step = steps.newton_schulz_step_tsyrk if case.batch is None else steps.batched_newton_schulz_step
    tall = case.rows > case.cols

    def call(g: torch.Tensor) -> torch.Tensor:
        x = torch.nn.functional.normalize(g.mT if tall else g, dim=(-2, -1), eps=EPSILON)
        for _ in range(case.steps):
            x = step(x, A, B, C)
        return x.mT if tall else x

    return call
