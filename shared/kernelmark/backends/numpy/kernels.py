"""The `plain` and `tuned` kernels. All use NumPy's BLAS alone: SciPy's beside it would slow both."""

import numpy as np

from kernelmark.algorithms import plain
from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array, Backend
from kernelmark.backends.numpy.attention import attention
from kernelmark.backends.numpy.decay_attention import decay_attention, recurrence_pays
from kernelmark.backends.numpy.device import numpy_dtype
from kernelmark.backends.numpy.newton_schulz import newton_schulz
from kernelmark.backends.numpy.panels import Panels, default_panel
from kernelmark.registry import kernel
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
    if case.dtype == "float32":
        return function
    dtype = numpy_dtype(case.dtype)
    return lambda *inputs: function(*(x.astype(np.float32) for x in inputs)).astype(dtype)


def formula(case: Case, backend: Backend) -> Function:
    backend.require(plain.scratch_bytes(case, item_size=4))
    return in_float32(case, plain.FORMULAS[case.workload](case, FRAMEWORK))


for workload in plain.FORMULAS:
    kernel(workload, name="plain", baseline=True)(formula)


_PANELS = {"panel": [64, 128, 192, 256, 384, 512]}


@kernel("gram", name="tuned", space=_PANELS, default=lambda case: {"panel": default_panel(case.rows)})
def tuned_gram(case: Gram, panel: int) -> Function:
    products = Panels(panel)
    return in_float32(case, lambda x: products.symmetric(x, x))


@kernel(
    "newton-schulz",
    name="tuned",
    space=_PANELS,
    default=lambda case: {"panel": default_panel(min(case.rows, case.cols))},
)
def tuned_newton_schulz(case: NewtonSchulz, panel: int) -> Function:
    return in_float32(case, newton_schulz(case, panel))


@kernel(
    "attention",
    name="tuned",
    space={"tile": [32, 64, 128, 256, 512]},
    default=lambda case: {"tile": 256 if case.mask == "full" else 128},
)
def tuned_attention(case: Attention, tile: int) -> Function:
    return in_float32(case, attention(case, FRAMEWORK, tile))


@kernel(
    "decay-attention",
    name="tuned",
    space={"chunk": [32, 64, 128, 256, 512]},
    default=lambda case: {"chunk": 64 if recurrence_pays(case) else case.time},
)
def tuned_decay_attention(case: DecayAttention, chunk: int) -> Function:
    return in_float32(case, decay_attention(case, chunk))
