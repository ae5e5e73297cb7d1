"""The rotary embedding, in float64."""

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.precision import Floats

BASE = 10_000.0


def angles(positions: NDArray[np.intp], pairs: int) -> Floats:
    return positions[:, None] * BASE ** (-np.arange(pairs) / pairs)


def rotated(x: Floats, cos: Floats, sin: Floats, kind: str) -> Floats:
    half = x.shape[-1] // 2
    a, b = (slice(half), slice(half, None)) if kind == "half" else (slice(0, None, 2), slice(1, None, 2))
    out = np.empty(x.shape)
    out[..., a] = x[..., a] * cos - x[..., b] * sin
    out[..., b] = x[..., a] * sin + x[..., b] * cos
    return out
