"""Number formats: their size, their rounding, and the error that honest arithmetic in each stays under."""

from math import sqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

DType = Literal["float32", "float16", "bfloat16"]
Floats = NDArray[np.floating[Any]]

ITEM_SIZE = {"float32": 4, "float16": 2, "bfloat16": 2, "int32": 4, "int64": 8}
# The largest relative error of one rounding. Tensor cores truncate to tf32, which doubles its error.
ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "tf32": 2.0**-10, "bfloat16": 2.0**-8}
SMALLEST_NORMAL = {"float32": 2.0**-126, "float16": 2.0**-14, "tf32": 2.0**-126, "bfloat16": 2.0**-126}


def rounded(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The nearest values of a dtype. Floats are held as float32, since NumPy alone has no bfloat16."""
    if dtype not in ROUNDOFF:
        return values.astype(dtype)
    if dtype == "float16":
        return values.astype(np.float16).astype(np.float32)
    single = values.astype(np.float32, copy=False)
    if dtype == "float32":
        return single
    bits = single.view(np.uint32)
    return ((bits + (0x7FFF + ((bits >> 16) & 1))) & 0xFFFF0000).view(np.float32)  # ties go to even


def error_limit(precision: str, roundings: float, terms: int) -> float:
    """The relative error allowed for a few roundings to `precision`, after float32 sums of `terms` terms.

    In float32 that lies a tenth of the way up to one float16 rounding, and rises only as a serial sum's error does.
    """
    summation = max(2e-5, 2 * ROUNDOFF["float32"] * sqrt(terms))
    return max(roundings * ROUNDOFF[precision], summation)
