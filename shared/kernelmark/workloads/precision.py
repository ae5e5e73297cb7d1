"""Number formats: their size, their rounding, and the error that honest arithmetic in each stays under."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from math import sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kernelmark.errors import Unsupported

DType = Literal["float32", "float16", "bfloat16"]
Floats = NDArray[np.floating[Any]]

CHUNK = 2**16  # values that are worked on together, so that each step finds them still in the cache

ITEM_SIZE = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    "bool": 1,
}
# The largest relative error of one rounding. Tensor cores truncate to tf32, which doubles its error.
ROUNDOFF = {
    "float64": 2.0**-53,
    "float32": 2.0**-24,
    "float16": 2.0**-11,
    "tf32": 2.0**-10,
    "bfloat16": 2.0**-8,
    "float8_e4m3fn": 2.0**-4,
    "float8_e5m2": 2.0**-3,
}
SMALLEST_NORMAL = {"float32": 2.0**-126, "float16": 2.0**-14, "tf32": 2.0**-126, "bfloat16": 2.0**-126}


def is_float(dtype: str) -> bool:
    return dtype in ROUNDOFF


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy has bfloat16 and FP8 only through ml_dtypes, which a bare interpreter may lack."""
    if name != "bfloat16" and not name.startswith("float8"):
        return np.dtype(name)
    if not find_spec("ml_dtypes"):
        raise Unsupported(f"NumPy needs ml_dtypes for {name}: pip install ml_dtypes")
    return np.dtype(getattr(import_module("ml_dtypes"), name))


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Floats that are narrower than float32 as float32, and any other array as it is."""
    return values.astype(np.float32) if is_float(values.dtype.name) and values.itemsize < 4 else values


def rounded(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The nearest values of a dtype. Narrow floats are held as float32, since NumPy alone has no bfloat16."""
    if dtype != "bfloat16":
        return widened(values.astype(numpy_dtype(dtype), copy=False))
    bits = np.array(values, np.float32, order="C").view(np.uint32)
    for part in chunks_of(bits):
        part += 0x7FFF + ((part >> 16) & 1)  # ties go to even
        part &= 0xFFFF0000
    return bits.view(np.float32)


def chunks_of(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Flat parts of an array. They are views of it, if it is contiguous."""
    flat = values.reshape(-1)
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def typical_size(values: Floats) -> float:
    """The root mean square of the finite values, or 0 if there is none."""
    total, count = 0.0, 0
    for part in chunks_of(values):
        finite = part[np.isfinite(part)]
        total += float(np.square(finite, dtype=np.float64).sum())
        count += finite.size
    return sqrt(total / max(count, 1))


def error_limit(precision: str, roundings: float, terms: int) -> float:
    """The relative error allowed for a few roundings to `precision`, after float32 sums of `terms` terms.

    In float32 that lies a tenth of the way up to one float16 rounding, and rises only as a serial sum's error does.
    """
    summation = max(2e-5, 2 * ROUNDOFF["float32"] * sqrt(terms))
    return max(roundings * ROUNDOFF[precision], summation)
