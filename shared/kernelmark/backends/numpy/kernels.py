"""The `plain` and `tuned` kernels. All use NumPy's BLAS alone: SciPy's beside it would slow both."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelmark.algorithms import plain
from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array, Backend
from kernelmark.backends.numpy.device import numpy_dtype
from kernelmark.registry import kernel
from kernelmark.workloads import Case


def _softmax(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a row with no visible key is NaN here, and zeroed by the caller
        weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


FRAMEWORK = plain.Framework(
    xp=np,
    constant=np.asarray,
    cast=lambda array, dtype: array.astype(dtype, copy=False),
    softmax=_softmax,
    norm=lambda x: np.linalg.norm(x, axis=(-2, -1), keepdims=True),
)


def in_float32(case: Case, function: Function) -> Function:
    """BLAS has no 16-bit products, so widen the inputs and round the result."""
    if case.dtype == "float32":
        return function
    dtype = numpy_dtype(case.dtype)
    return lambda *inputs: function(*(x.astype(np.float32) for x in inputs)).astype(dtype)


def formula(case: Case, backend: Backend) -> Callable[..., Any]:
    backend.require(plain.scratch_bytes(case, item_size=4))
    return in_float32(case, plain.FORMULAS[case.workload](case, FRAMEWORK))


for workload in plain.FORMULAS:
    kernel(workload, name="plain", baseline=True)(formula)
