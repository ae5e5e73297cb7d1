"""An array on the device: a storage buffer, with a shape and a dtype. It is always contiguous."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

ELEMENTS = {"float32": "f32", "float16": "f16", "int32": "i32"}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def buffer_size(shape: tuple[int, ...], dtype: str) -> int:
    """WebGPU copies and binds whole words."""
    return 4 * ceil_div(prod(shape) * np.dtype(dtype).itemsize, 4)


@dataclass(frozen=True, eq=False)
class Array:
    buffer: Any
    shape: tuple[int, ...]
    dtype: str

    @property
    def quads(self) -> int:
        """The length of a row, in fours."""
        return ceil_div(self.shape[-1], 4)

    @property
    def matrices(self) -> int:
        return prod(self.shape[:-2])

    @property
    def flat(self) -> "Array":
        """The same memory as one column, which a shader indexes by element."""
        return replace(self, shape=(prod(self.shape), 1))


@dataclass(frozen=True)
class Fetched:
    """The output of a library that holds a WebGPU device of its own, and so can only hand over a host copy."""

    values: NDArray[Any]
