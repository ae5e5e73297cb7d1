"""x xᵀ without NumPy's slow mirroring: panels of rows fill one triangle, and it is mirrored tile by tile."""

import numpy as np

from kernelmark.algorithms.plain import Function
from kernelmark.backend import Array
from kernelmark.workloads import Gram

_MIRROR_TILE = 128  # a transposed copy of this size stays in the cache
_ALIASING_ROWS = 256  # in a multiple of this, a column falls in few cache sets, which is what slows NumPy's mirroring


def default_panel(case: Gram) -> int:
    """All the rows, which means the plain form, where BLAS's own symmetric product is as quick."""
    if case.rows % _ALIASING_ROWS or 2 * case.cols > case.rows:
        return case.rows
    return min(64 * max(1, case.rows // 512), 256)


def gram(case: Gram, panel: int) -> Function:
    if panel >= case.rows:
        return lambda x: x @ x.mT
    above = ~np.tri(panel, dtype=bool)

    def run(x: Array) -> Array:
        out = np.empty(case.output_shape, np.float32)
        for start in range(0, case.rows, panel):
            stop = min(start + panel, case.rows)
            np.matmul(x[..., start:stop, :], x[..., :stop, :].mT, out=out[..., start:stop, :stop])
            corner = out[..., start:stop, start:stop]
            np.copyto(corner, corner.mT, where=above[: stop - start, : stop - start])
            for left in range(0, start, _MIRROR_TILE):
                columns = slice(left, min(left + _MIRROR_TILE, start))
                out[..., columns, start:stop] = out[..., start:stop, columns].mT
        return out

    return run
