"""Symmetric products at little over half the cost, from a framework's ordinary matrix product.

Each factor is cut into panels of rows. Two panels give one square tile of the result, and only the tiles on and below
the diagonal are computed. The sums that follow a product are done on those tiles too, while they are in the cache.

A matrix stays in pieces from one product to the next, since JAX and ONNX Runtime copy whatever they slice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.algorithms.plain import Framework
from kernelmark.backend import Array

Place = tuple[int, int]  # a tile's row and column


@dataclass
class Pieces:
    """A matrix, in whichever forms have been needed so far."""

    whole: Array | None = None
    panels: list[Array] | None = None
    tiles: dict[Place, Array] | None = None  # of a symmetric matrix: those on and below the diagonal


class TiledProducts:
    """The `PairedProducts` of matrices that have `rows` rows, held as `Pieces`.

    Unless `exact`, tiles on the diagonal are symmetric only up to rounding. That is enough for single steps.
    """

    def __init__(self, framework: Framework, rows: int, panel: int, exact: bool) -> None:
        self.framework, self.exact = framework, exact
        self._spans = [slice(start, start + panel) for start in range(0, rows, panel)]
        self._places = [(i, j) for i in range(len(self._spans)) for j in range(i + 1)]

    def symmetric(self, a: Pieces, b: Pieces, alpha: float = 1.0, plus: Terms = ()) -> Pieces:
        tile_at = self._multiplier(a, b, alpha, plus)
        return Pieces(tiles={place: tile_at(place) for place in self._places})

    def either_side(self, a: Pieces, b: Pieces, plus: Terms, spread: Sequence[float]) -> tuple[Pieces, Pieces]:
        tile_at = self._multiplier(a, b, 1.0, plus)
        offsets = [(weight, matrix) for weight, (_, matrix) in zip(spread, plus, strict=True)]
        above, below = {}, {}
        for place in self._places:
            (weight, first), *others = _terms_at(place, offsets)
            middle, offset = tile_at(place), self.framework.accumulate(weight * first, others)
            above[place], below[place] = middle + offset, middle - offset
        return Pieces(tiles=above), Pieces(tiles=below)

    def general(self, a: Pieces, b: Pieces, alpha: float = 1.0, plus: Terms = ()) -> Pieces:
        terms = [(weight, self.whole(matrix)) for weight, matrix in plus]
        return Pieces(self._product(self.whole(a), self.whole(b), alpha, terms))

    def whole(self, matrix: Pieces) -> Array:
        if matrix.whole is None:
            matrix.whole = self._join(self._panels(matrix), -2)
        return matrix.whole

    def _multiplier(self, a: Pieces, b: Pieces, alpha: float, plus: Terms) -> Callable[[Place], Array]:
        """A function that gives any tile of alpha · a bᵀ + plus."""
        left, right = self._panels(a), self._panels(b)

        def tile_at(place: Place) -> Array:
            i, j = place
            tile = self._product(left[i], right[j].mT, alpha, _terms_at(place, plus))
            rounding_breaks_symmetry = self.exact and i == j and a is not b
            return 0.5 * (tile + tile.mT) if rounding_breaks_symmetry else tile

        return tile_at

    def _product(self, a: Array, b: Array, alpha: float, plus: Terms) -> Array:
        if not plus:
            return a @ b if alpha == 1 else alpha * (a @ b)
        (beta, term), *others = plus
        return self.framework.accumulate(self.framework.add_product(term, a, b, beta=beta, alpha=alpha), others)

    def _panels(self, matrix: Pieces) -> list[Array]:
        if matrix.panels is not None:
            return matrix.panels
        if tiles := matrix.tiles:
            side = range(len(self._spans))
            matrix.panels = [self._join([tiles[i, j] if j <= i else tiles[j, i].mT for j in side], -1) for i in side]
        else:
            matrix.panels = [self.whole(matrix)[..., span, :] for span in self._spans]
        return matrix.panels

    def _join(self, arrays: list[Array], axis: int) -> Array:
        return arrays[0] if len(arrays) == 1 else self.framework.xp.concatenate(arrays, axis)


def _terms_at(place: Place, terms: Terms) -> Terms:
    return [(weight, matrix.tiles[place]) for weight, matrix in terms]
