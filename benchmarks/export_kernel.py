"""The kernel that `benchmarks.export` tunes: x xᵀ by tiles. Where it is legal, and what is fastest, vary by shape."""

from collections.abc import Callable

import numpy as np

import kernelmark
from kernelmark.backend import Array
from kernelmark.workloads import Gram


def _illegal(case: Gram, block: int, method: str) -> str | None:
    if block > case.rows:
        return "larger than the matrix"
    if method == "stacked" and case.rows % block:
        return "a stack has no room for a short tile"
    return None


@kernelmark.kernel(
    "gram", space={"block": [16, 32, 64, 128, 256], "method": ["tiles", "panels", "stacked"]}, illegal=_illegal
)
def tiled(case: Gram, block: int, method: str) -> Callable[[Array], Array]:
    def stacked(x: Array) -> Array:
        """One batched product, which ignores the symmetry."""
        return (x.reshape(-1, block, case.cols) @ x.T).reshape(case.rows, case.rows)

    def mirrored(x: Array) -> Array:
        """The lower triangle, by square tiles or by whole panels of rows, and its mirror image."""
        out = np.empty((case.rows, case.rows), x.dtype)
        for top in range(0, case.rows, block):
            rows = slice(top, top + block)
            width = block if method == "tiles" else top + block
            for left in range(0, top + block, width):
                columns = slice(left, left + width)
                tile = x[rows] @ x[columns].T
                out[rows, columns], out[columns, rows] = tile, tile.T
        return out

    return stacked if method == "stacked" else mirrored
