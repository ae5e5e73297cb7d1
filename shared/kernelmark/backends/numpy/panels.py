"""Symmetric products at little over half the cost: BLAS fills one triangle, and it is mirrored tile by tile."""

import numpy as np

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.backend import Array

_CACHED = 1024  # up to this size, a scaled copy of a factor is cheaper than a pass over the product
_MIRROR_TILE = 128  # a transposed copy of this size stays in the cache


def _finish(out: Array, alpha: float, plus: Terms) -> Array:
    if alpha != 1:
        out *= alpha
    for coefficient, matrix in plus:
        out += coefficient * matrix
    return out


def _absorb(factor: Array, alpha: float, other: Array, plus: Terms) -> tuple[Array, Terms]:
    """Move alpha, and any multiple of the other factor, into a square factor, where the product applies them free."""
    factor = alpha * factor
    np.einsum("...ii->...i", factor)[...] += sum(coefficient for coefficient, matrix in plus if matrix is other)
    return factor, [(coefficient, matrix) for coefficient, matrix in plus if matrix is not other]


class Panels:
    """The products of `algorithms.newton_schulz`, by panels of rows that end at the diagonal."""

    def __init__(self, panel: int) -> None:
        self.panel = panel
        self._above = ~np.tri(panel, dtype=bool)

    def symmetric(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        n = a.shape[-2]
        if a is b and a.shape[-1] > n:  # BLAS has this product itself; NumPy's slow mirroring matters only if square
            return _finish(a @ a.mT, alpha, plus)
        if n <= _CACHED and any(matrix is a for _, matrix in plus):
            (b, plus), alpha = _absorb(b, alpha, a, plus), 1
        out = np.empty((*a.shape[:-1], n), a.dtype)
        for start in range(0, n, self.panel):
            stop = min(start + self.panel, n)
            rows = np.s_[..., start:stop, :stop]
            np.matmul(a[..., start:stop, :], b[..., :stop, :].mT, out=out[rows])
            _finish(out[rows], alpha, [(coefficient, matrix[rows]) for coefficient, matrix in plus])
            corner = out[..., start:stop, start:stop]
            np.copyto(corner, corner.mT, where=self._above[: stop - start, : stop - start])
            for left in range(0, start, _MIRROR_TILE):
                columns = slice(left, min(left + _MIRROR_TILE, start))
                out[..., columns, start:stop] = out[..., start:stop, columns].mT
        return out

    def general(self, a: Array, b: Array, alpha: float = 1.0, plus: Terms = ()) -> Array:
        a, plus = _absorb(a, alpha, b, plus)
        return _finish(a @ b, 1, plus)


def default_panel(rows: int) -> int:
    return min(64 * max(1, rows // 512), 256)
