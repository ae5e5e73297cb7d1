"""The interpreter lacks libdevice, and quietly returns None for it. Here NumPy computes its usual functions."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime.interpreter import TensorHandle

from kernelmark.errors import Unsupported

_AS_IN_NUMPY = (
    "abs acos asin atan ceil cos cosh exp exp2 expm1 floor log log10 log1p log2 rint sin sinh sqrt tan tanh trunc"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def _compute(name: str, *arguments: Any) -> Any:
    x = arguments[0] if arguments else None
    takes_it = isinstance(x, tl.tensor) and (x.dtype.is_fp32() or x.dtype.is_fp64())
    if name not in _FUNCTIONS or x is None or not takes_it:
        raise Unsupported(f"Triton's interpreter can't compute libdevice.{name} here; it needs a GPU")
    values = _FUNCTIONS[name](x.handle.data).astype(x.handle.data.dtype)
    return tl.tensor(TensorHandle(values, x.dtype), x.type)


def _forward(*arguments: Any, compute: Any = None) -> Any:
    return compute(*arguments)


def provide() -> None:
    for name, stub in inspect.getmembers(libdevice, inspect.isfunction):
        # The stub itself is changed, because a caller of `kernelmark.check` has already imported it.
        stub.__code__, stub.__kwdefaults__ = _forward.__code__, {"compute": partial(_compute, name)}
    for name, _ in inspect.getmembers(cuda_libdevice, inspect.isfunction):
        setattr(cuda_libdevice, name, partial(_compute, name))
