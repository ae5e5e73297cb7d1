"""What an oracle says of a kernel's outputs, and the two ways to keep that cheap at large sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.precision import Floats
from kernelmark.workloads.projection import Projection

PROBES = 8
LARGEST_WHOLE = 2**22  # values in an output; a larger one is projected

Index = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """The true value of some view of one output, which by default is all of it. An output may have several.

    The view may have any rank. Its last axis is a row, and the others number the rows.
    """

    shape: tuple[int, ...]  # of the whole output
    values: NDArray[Any] | Callable[[], NDArray[Any]]  # a function, for an output that few kernels return
    name: str = "output"
    output: int = 0  # the position among the kernel's outputs
    dtype: str | None = None  # of the output; by default, the case's
    optional: bool = False  # whether a kernel may leave that output out

    observe: Callable[[Floats], Floats] = lambda output: output  # takes the view
    axes: tuple[str | None, ...] = ()  # the names of the view's axes; None is an axis of random directions
    locate: Callable[[Index], Index] | None = None  # where rows are sampled, a row's index in the output
    projection: Projection | None = None  # where the view is just this, of each matrix, a device can take it
    derived: bool = False  # whether the view is other than some of the output's own entries
    # Of a projection: the output's values and the true ones, in the row or column that one row of the view stands for.
    unproject: Callable[[Floats, Index], tuple[Floats, Floats]] | None = None

    limit: float | Callable[[float], float] | None = None  # in place of the case's, or as a function of the case's
    bias_limit: Callable[[float], float] = lambda limit: limit / 2  # for an error that all values share
    typical_norm: float = 0.0  # of a row, but for chance cancellation, which no kernel can be blamed for

    # Of an output that a kernel keeps between calls: which values a call must write, as a mask that broadcasts.
    # The others are the kernel's state, so they are never poisoned, and outside the view they may hold anything.
    rewritten: NDArray[np.bool_] | None = None

    @cached_property
    def expected(self) -> NDArray[Any]:
        return np.asarray(self.values() if callable(self.values) else self.values)

    def limit_given(self, case_limit: float) -> float:
        if self.limit is None:
            return case_limit
        return self.limit(case_limit) if callable(self.limit) else self.limit


def probes(seed: tuple[int, ...], width: int) -> Floats:
    """Random directions. A row multiplied by them keeps its norm, and its error, on average."""
    return np.random.default_rng([*seed, width]).standard_normal((width, PROBES)) / np.sqrt(PROBES)


def edges(length: int) -> NDArray[np.intp]:
    """Where loops go wrong: the ends, and both sides of the first and last edge of tiles of any usual size."""
    tiles = 2 ** np.arange(3, 14)
    starts = np.concatenate([[1, length - 1], tiles, (length - 1) // tiles * tiles])
    places = np.concatenate([starts - 1, starts])
    return np.unique(places[(places >= 0) & (places < length)])


def sample_rows(rng: np.random.Generator, length: int, count: int) -> NDArray[np.intp]:
    """About `count` rows: the `edges`, both sides of other tiles' edges, and any at random."""
    if length <= count:
        return np.arange(length)
    outermost = edges(length)
    spare = max(count - len(outermost), 16)
    starts = 64 * rng.integers(length // 64 + 1, size=spare // 4)
    rows = np.concatenate([outermost, starts - 1, starts, rng.integers(length, size=spare // 2)])
    return np.unique(rows[(rows >= 0) & (rows < length)])


def by_matrix(function: Callable[..., Floats], lead: tuple[int, ...]) -> Floats:
    """Stack `function(*index)` over the batch rows and heads, so that only one is ever held in float64."""
    results = np.stack([function(*index) for index in np.ndindex(lead)])
    return results.reshape(*lead, *results.shape[1:])


def _as_it_is(matrix: Floats, *index: int) -> Floats:
    return matrix


@dataclass(frozen=True, kw_only=True)
class Matrices:
    """Makes the references of an output that is a stack of matrices. All of its rows and columns stay in view."""

    shape: tuple[int, ...]
    axes: tuple[str, ...]
    seed: tuple[int, ...]
    view: Callable[..., Floats] = _as_it_is  # of one matrix of the output, given with its index
    diagonal: float = 1.0  # the factor by which the view also scales the diagonal

    def references(self, expect: Callable[..., Floats], **fields: Any) -> list[Reference]:
        """`expect(*index)` is the true view of one matrix. The `fields` are those of a `Reference`."""
        if prod(self.shape) <= LARGEST_WHOLE:
            return self.whole(expect, **fields)

        def project(right: Floats, left: Floats, *index: int) -> tuple[Floats, Floats]:
            matrix = expect(*index)
            return matrix @ right, matrix.T @ left

        return self.projected(project, **fields)

    def whole(self, expect: Callable[..., Floats], **fields: Any) -> list[Reference]:
        if self.view is not _as_it_is or self.diagonal != 1:
            fields |= {"observe": self._observing(self.with_scaled_diagonal), "derived": True}
        return [Reference(shape=self.shape, axes=self.axes, values=lambda: by_matrix(expect, self._lead), **fields)]

    def projected(self, project: Callable[..., tuple[Floats, Floats]], **fields: Any) -> list[Reference]:
        """`project(right, left, *index)` gives Y·right and Yᵀ·left, where Y is the true view of one matrix."""
        rows, columns = self.shape[-2:]
        right, left = probes(self.seed, columns), probes(self.seed, rows)
        rows_on, columns_on = Projection(right, False, self.diagonal), Projection(left, True, self.diagonal)
        both = cache(lambda *index: project(right, left, *index))
        by_row = Reference(
            shape=self.shape,
            axes=(*self.axes[:-1], None),
            values=lambda: by_matrix(lambda *index: both(*index)[0], self._lead),
            observe=self._observing(rows_on.of),
            projection=rows_on if self.view is _as_it_is else None,
            unproject=partial(self._line, project, -2),
            derived=True,
            **fields,
        )
        if rows < PROBES:  # the columns' projection would be larger than the output
            return [by_row]
        by_column = replace(
            by_row,
            axes=(*self.axes[:-2], self.axes[-1], None),
            values=lambda: by_matrix(lambda *index: both(*index)[1], self._lead),
            observe=self._observing(columns_on.of),
            projection=columns_on if self.view is _as_it_is else None,
            unproject=partial(self._line, project, -1),
            typical_norm=by_row.typical_norm * sqrt(rows / columns),
        )
        return [by_row, by_column]

    def _line(
        self, project: Callable[..., tuple[Floats, Floats]], axis: int, output: Floats, index: Index
    ) -> tuple[Floats, Floats]:
        """One row or column, which a projection onto a single coordinate gives exactly. A view only rescales values."""
        *lead, place = index
        rows, columns = self.shape[-2:]
        right, left = (np.eye(size, 1, -place) for size in (columns, rows))
        column, row = project(right, left, *lead)
        scales = self.with_scaled_diagonal(self.view(np.broadcast_to(1.0, (rows, columns)), *lead)).take(place, axis)
        observed = output[tuple(lead)][:rows, :columns].take(place, axis).astype(np.float64)
        true = (row if axis == -2 else column)[:, 0]
        return observed, np.divide(true, scales, out=observed.copy(), where=scales != 0)

    def with_scaled_diagonal(self, matrix: Floats) -> Floats:
        if self.diagonal == 1:
            return matrix
        scaled = matrix.astype(np.float64)
        scaled[np.diag_indices(len(scaled))] *= self.diagonal
        return scaled

    @property
    def _lead(self) -> tuple[int, ...]:
        return self.shape[:-2]

    def _observing(self, reduce: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        return lambda output: by_matrix(lambda *index: reduce(self.view(output[index], *index)), self._lead)
