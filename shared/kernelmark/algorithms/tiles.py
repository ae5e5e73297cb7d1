"""Symmetric products at little over half the cost, from a framework's ordinary matrix product.

A symmetric matrix is cut into square tiles, and only those on and below the diagonal are computed. One product gives
a block, which is some tiles of one column. The sums that follow it are done on that block, while it is in the cache.

BLAS is quickest on tall blocks. But JAX and ONNX Runtime copy whatever they slice, and a tall block's factor is large.
So a backend says how tall its blocks are, and a matrix stays in pieces from one product to the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernelmark.algorithms.newton_schulz import Terms
from kernelmark.algorithms.plain import Framework
from kernelmark.backend import Array


class Place(NamedTuple):
    """Where a block lies, counted in tiles."""

    rows: range
    column: int


@dataclass
class Pieces:
    """A matrix, in whichever forms have been needed so far."""

    whole: Array | None = None
    blocks: dict[Place, Array] = field(default_factory=dict)  # of a symmetric matrix: its lower triangle
    shift: float = 0.0  # what the blocks still lack on the diagonal
    bands: dict[range, Array] = field(default_factory=dict)  # whole rows of tiles


class TiledProducts:
    """The `CentredProducts` of matrices that have `rows` rows, held as `Pieces`.

    A tile has `panel` rows, and a block has up to `height` tiles.
    Single steps need neither exact symmetry on the diagonal nor shifts, and only `exact` products have them.
    """

    def __init__(self, framework: Framework, rows: int, panel: int, height: int, exact: bool) -> None:
        self.framework, self.rows, self.panel, self.height, self.exact = framework, rows, panel, height, exact
        self._side = range(-(-rows // panel))
        places = (self._place_of(i, j) for j in self._side for i in self._side[j:])
        self._places = list(dict.fromkeys(places))
        sizes = {min(panel, rows - i * panel) for i in self._side} if exact else ()
        self._identities = {size: framework.constant(np.eye(size, dtype=np.float32)) for size in sorted(sizes)}

    def symmetric(self, a: Pieces, b: Pieces, alpha: float = 1.0, plus: Terms = ()) -> Pieces:
        blocks = {place: self._block(a, b, alpha, plus, place) for place in self._places}
        return Pieces(blocks=blocks, shift=_shift_of(plus))

    def either_side(self, a: Pieces, b: Pieces, plus: Terms, spread: Sequence[float]) -> tuple[Pieces, Pieces]:
        offsets = [(weight, matrix) for weight, (_, matrix) in zip(spread, plus, strict=True)]
        above = Pieces(shift=_shift_of(plus) + _shift_of(offsets))
        below = Pieces(shift=_shift_of(plus) - _shift_of(offsets))
        for place in self._places:
            middle = self._block(a, b, 1.0, plus, place)
            (weight, first), *others = _terms_at(place, offsets)
            offset = self.framework.accumulate(weight * first, others)
            above.blocks[place], below.blocks[place] = middle + offset, middle - offset
        return above, below

    def shifted(self, matrix: Pieces, amount: float) -> Pieces:
        return Pieces(blocks=matrix.blocks, shift=matrix.shift + amount)

    def general(self, a: Pieces, b: Pieces, alpha: float = 1.0, plus: Terms = ()) -> Pieces:
        terms = [(weight, self.whole(matrix)) for weight, matrix in plus]
        return Pieces(self._product(self.whole(a), self.whole(b), alpha, terms))

    def whole(self, matrix: Pieces) -> Array:
        if matrix.whole is None:
            empty = self.framework.empty
            matrix.whole = self._filled(matrix, empty) if empty else self._band(matrix, self._side)
        return matrix.whole

    def _place_of(self, row: int, column: int) -> Place:
        """The block that holds a tile on or below the diagonal."""
        top = row - row % self.height
        return Place(self._side[max(top, column) : top + self.height], column)

    def _span(self, first: int, count: int = 1) -> slice:
        return slice(first * self.panel, (first + count) * self.panel)

    def _block(self, a: Pieces, b: Pieces, alpha: float, plus: Terms, place: Place) -> Array:
        """One block of alpha · a bᵀ + plus."""
        left, right = self._band(a, place.rows), self._band(b, range(place.column, place.column + 1))
        return self._product(left, right.mT, alpha, _terms_at(place, plus))

    def _product(self, a: Array, b: Array, alpha: float, plus: Terms) -> Array:
        if not plus:
            return a @ b if alpha == 1 else alpha * (a @ b)
        (beta, term), *others = plus
        return self.framework.accumulate(self.framework.add_product(term, a, b, beta=beta, alpha=alpha), others)

    def _band(self, matrix: Pieces, rows: range) -> Array:
        if rows in matrix.bands:
            return matrix.bands[rows]
        if self.framework.empty or not matrix.blocks:
            band = self.whole(matrix)[..., self._span(rows.start, len(rows)), :]
        elif len(rows) > 1:
            band = self._join([self._band(matrix, range(i, i + 1)) for i in rows], -2)
        else:
            band = self._join(self._row_of_tiles(matrix, rows.start), -1)
        matrix.bands[rows] = band
        return band

    def _row_of_tiles(self, matrix: Pieces, row: int) -> list[Array]:
        left = [self._tile(matrix, row, column) for column in range(row)]
        right = [self._tile(matrix, later, row).mT for later in self._side[row + 1 :]]
        return [*left, self._diagonal_tile(matrix, row), *right]

    def _filled(self, matrix: Pieces, empty: Callable[[Array, tuple[int, ...]], Array]) -> Array:
        """The whole matrix, where arrays can be written to. It is mirrored tile by tile, to stay in the cache."""
        some_block = matrix.blocks[self._places[0]]
        whole = empty(some_block, (*some_block.shape[:-2], self.rows, self.rows))
        for (rows, column), block in matrix.blocks.items():
            whole[..., self._span(rows.start, len(rows)), self._span(column)] = block
            for row in rows:
                mirrored = self._diagonal_tile(matrix, row) if row == column else self._tile(matrix, row, column).mT
                whole[..., self._span(column), self._span(row)] = mirrored
        return whole

    def _tile(self, matrix: Pieces, row: int, column: int) -> Array:
        place = self._place_of(row, column)
        return matrix.blocks[place][..., self._span(row - place.rows.start), :]

    def _diagonal_tile(self, matrix: Pieces, row: int) -> Array:
        tile = self._tile(matrix, row, row)
        if self.exact:
            tile = 0.5 * (tile + tile.mT)
        if matrix.shift:
            tile = tile + matrix.shift * self._identities[tile.shape[-1]]
        return tile

    def _join(self, arrays: list[Array], axis: int) -> Array:
        return arrays[0] if len(arrays) == 1 else self.framework.xp.concatenate(arrays, axis)


def _terms_at(place: Place, terms: Terms) -> Terms:
    return [(weight, matrix.blocks[place]) for weight, matrix in terms]


def _shift_of(terms: Terms) -> float:
    return sum(weight * matrix.shift for weight, matrix in terms)
