"""A large matrix times a few directions, in float64. It works on any device, so an output need never leave its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmark.backend import Array
from kernelmark.workloads.precision import Floats

ON_HOST = 2**17  # values at a time, so that their float64 copy stays in the cache
ON_DEVICE = 2**24


def _on_host(values: Any) -> Floats:
    return np.asarray(values, np.float64)


@dataclass(frozen=True)
class Projection:
    directions: Floats  # one in each column
    transposed: bool = False  # whether it is the matrix's transpose that they multiply
    diagonal: float = 1.0  # the factor by which the matrix's diagonal is scaled first

    def of(self, matrix: Array, in_float64: Callable[[Any], Array] = _on_host, at_once: int = ON_HOST) -> Array:
        """`in_float64` puts a part of the matrix, or a NumPy array, on the matrix's device."""
        rows, columns = matrix.shape
        directions = in_float64(self.directions)
        product = in_float64(np.zeros((columns if self.transposed else rows, self.directions.shape[1])))
        step = max(1, at_once // columns)
        for start in range(0, rows, step):
            block = slice(start, start + step)
            if self.transposed:
                product += in_float64(matrix[block]).T @ directions[block]
            else:
                product[block] = in_float64(matrix[block]) @ directions
        if self.diagonal != 1:
            product += (self.diagonal - 1) * in_float64(matrix.diagonal())[:, None] * directions
        return product
