"""The `plain` and `tuned` kernels. All use NumPy's BLAS alone: SciPy's beside it would slow both."""

from dataclasses import replace

import numpy as np

from kernelmark.algorithms import plain, tuned
from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array, Backend
from kernelmark.backends.numpy import gram
from kernelmark.backends.numpy.attention import attention, default_tile
from kernelmark.registry import Plan, kernel
from kernelmark.workloads import Attention, Case, DecayAttention, Gram, NewtonSchulz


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
    return tuned.widened(function, case, FRAMEWORK)


def formula(case: Case, backend: Backend) -> Function:
    backend.require(plain.scratch_bytes(case, item_size=4))
    return in_float32(case, plain.FORMULAS[case.workload](case, FRAMEWORK))


for workload in plain.FORMULAS:
    kernel(workload, name="plain", baseline=True)(formula)


def _accumulate(total: Array, terms: Terms) -> Array:
    for weight, matrix in terms:
        total += weight * matrix
    return total


def _add_product(term: Array, a: Array, b: Array, *, beta: float, alpha: float = 1.0) -> Array:
    total = a @ b
    if alpha != 1:
        total *= alpha
    return _accumulate(total, [(beta, term)])


_IN_PLACE = replace(
    FRAMEWORK,
    add_product=_add_product,
    accumulate=_accumulate,
    empty=lambda like, shape: np.empty(shape, like.dtype),
)
_CPU = tuned.Target(slow_sums=True)


@kernel(
    "gram",
    name="tuned",
    space={"panel": [64, 128, 192, 256, 384, 512]},
    default=lambda case: {"panel": gram.default_panel(case)},
)
def tuned_gram(case: Gram, panel: int) -> Function:
    return in_float32(case, gram.gram(case, panel))


@kernel("newton-schulz", **tuned.options("newton-schulz", lambda case, backend: _CPU))
def tuned_newton_schulz(case: NewtonSchulz, panel: int, schedule: str = "auto") -> Plan:
    schedule = tuned.choose_schedule(case, _CPU, panel, schedule)
    function = tuned.newton_schulz(case, _IN_PLACE, _CPU, panel, schedule)
    return Plan(in_float32(case, function), details={"schedule": schedule})


@kernel(
    "attention",
    name="tuned",
    space={"tile": [32, 64, 128, 256, 512]},
    default=lambda case: {"tile": default_tile(case)},
)
def tuned_attention(case: Attention, tile: int) -> Function:
    return in_float32(case, attention(case, FRAMEWORK, tile))


@kernel("decay-attention", **tuned.options("decay-attention", lambda case, backend: _CPU))
def tuned_decay_attention(case: DecayAttention, backend: Backend, chunk: int) -> Function:
    backend.require(tuned.scratch_bytes(case, 4, chunk))
    return in_float32(case, tuned.decay_attention(case, FRAMEWORK, chunk))
