"""New values made from a user's own.

A kernel may rely on its input's structure, such as a triangle of zeros or a symmetry. So each new value depends only
on the old one: zeros stay zeros, and equal values stay equal.
"""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from kernelmark.operations.operation import Seed
from kernelmark.workloads.precision import Floats, chunks_of, typical_size

LARGE = 128.0  # its exponential overflows float32, and its square still fits in float16
_HEAVIEST_EDGE = 32
_MOST_LABELS = 3  # distinct values in a mask, or in labels such as -1 and 1


def generator(seed: Seed, name: str) -> np.random.Generator:
    return np.random.default_rng([*seed, crc32(name.encode())])


def is_measurement(values: NDArray[Any]) -> bool:
    """Whether an array holds quantities, and not a single setting, a mask or labels, which must keep their values."""
    if values.dtype.kind != "f" or values.size < 2:
        return False
    if values.size <= 2 * _MOST_LABELS or _is_constant(values):
        return True
    labels = np.empty(0, values.dtype)
    for part in chunks_of(values):
        labels = np.unique(np.concatenate([labels, part[~np.isin(part, labels)]]), equal_nan=False)
        if len(labels) > _MOST_LABELS or np.isnan(labels).any():
            return True
    return False


def _is_constant(values: Floats) -> bool:
    return bool(values.min() == values.max())


def _uniform(values: Floats, rng: np.random.Generator) -> Floats:
    """For each value, a number between 0 and 1 that looks random but depends only on that value."""
    if _is_constant(values):  # such as fresh weights of 1, under which a kernel could ignore them
        return rng.uniform(1e-6, 1 - 1e-6, values.shape).astype(np.float32)
    bits = values.astype(np.float32, order="C").view(np.uint32)
    multipliers = rng.integers(2**32, size=3, dtype=np.uint32) | np.uint32(1)
    for part in chunks_of(bits):
        for multiplier in multipliers:
            part *= multiplier
            part ^= part >> 15
        part.view(np.float32)[...] = ((part >> 9).astype(np.float32) + 0.5) / 2**23
    return bits.view(np.float32)


def _keeping_structure(values: Floats, new: Floats) -> Floats:
    if _is_constant(values):
        return new
    return np.where((values == 0) | ~np.isfinite(values), values, new)


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _typical(values: Floats) -> float:
    return typical_size(values) or 1.0


def shrunk(values: Floats, rng: np.random.Generator) -> Floats:
    """Much the same distribution: each value keeps its sign, and moves at most halfway to zero."""
    return values * (0.5 + 0.5 * _uniform(values, rng))


def signed(values: Floats, rng: np.random.Generator) -> Floats:
    """A bell curve around zero, of the same typical size. On positive values alone, a lost term hides in the sum."""
    new, typical = _uniform(values, rng), _typical(values)
    for uniform in chunks_of(new):
        logistic = np.log(uniform / (1 - uniform)) * float(np.sqrt(3) / np.pi)  # its variance is 1
        uniform[...] = typical * logistic
    return _keeping_structure(values, new.astype(values.dtype, copy=False))


def with_heavy_edges(values: Floats) -> Floats:
    """The first and last index along each axis, where loops and masks go wrong, outweigh what a long sum would hide."""
    weights: NDArray[Any] = np.ones((1,) * values.ndim, values.dtype)
    for axis, size in enumerate(values.shape):
        along = np.ones(size, values.dtype)
        along[[0, -1]] = np.clip(size / 4, 1, _HEAVIEST_EDGE)
        weights = np.maximum(weights, along.reshape([-1 if other == axis else 1 for other in range(values.ndim)]))
    return values / _typical(values) * weights  # or an input of small values would hide behind the others


def enlarged(values: Floats) -> Floats:
    return values * max(1.0, LARGE / (_largest(values) or LARGE))


def jittered(values: Sequence[NDArray[Any]], roundoff: float) -> list[NDArray[Any]]:
    """Floating values as one more rounding of this size might leave them, in float64."""
    rng = np.random.default_rng(0)
    return [x * (1 + rng.uniform(-roundoff, roundoff, x.shape)) if x.dtype.kind == "f" else x for x in values]
