"""How far an array is from the truth, measured so that no fault is averaged away.

A part's error is relative to the larger of its own size and the array's typical size. There is no absolute tolerance.
Rounding errors point in all directions and cancel over many values, so a bias has a tighter limit than an error has.
"""

from collections.abc import Iterator, Sequence
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.axis_words import before_index
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import Index, Reference

# The worst of many parts may be this many times further off than the whole.
SLICE_ALLOWANCE = 4
VALUE_ALLOWANCE = 8
SLICE_BIAS_ALLOWANCE = 2

_STANDARD_ERRORS = 5  # that chance may add to a bias
_FEWEST_ROWS_FOR_BIAS = 64  # in a slice; a row's values may all share one rounding, such as that of a softmax's sum


def percent(fraction: float) -> str:
    """Two significant digits, as in 0.002% and 100%."""
    if fraction >= 1e4:
        return "over 1,000,000%"
    return np.format_float_positional(100 * fraction, precision=2, fractional=False, trim="-") + "%"


class _Products:
    """The mean of a·b over the whole array, over each row, and over each slice."""

    def __init__(self, a: Floats, b: Floats) -> None:
        self._a, self._b = a, b
        self.by_row: Floats = np.asarray(np.einsum("...i,...i->...", a, b)) / a.shape[-1]
        self.overall = float(self.by_row.mean())

    def by_slice(self, axis: int) -> Floats:
        """A slice is all the values that have one index along the axis."""
        rank, width = self._a.ndim, self._a.shape[-1]
        if axis < rank - 1:
            return self.by_row.mean(axis=tuple(other for other in range(rank - 1) if other != axis))
        return np.einsum("ri,ri->i", self._a.reshape(-1, width), self._b.reshape(-1, width)) / self.by_row.size


class Deviation:
    """Of finite values from the `expected` ones, which are a reference's and have any rank."""

    def __init__(self, observed: NDArray[Any], expected: NDArray[Any], reference: Reference) -> None:
        self._reference, self._rank = reference, expected.ndim
        self._expected = np.atleast_1d(expected).astype(np.float64, copy=False)
        self._difference = np.atleast_1d(observed) - self._expected
        self._squared_error = _Products(self._difference, self._difference)
        self._squared_size = _Products(self._expected, self._expected)

        without_cancellation = reference.typical_norm / sqrt(self._expected.shape[-1])
        # Where the answer is exactly zero, the tiny floor turns any other value into an enormous error.
        self._typical = max(sqrt(self._squared_size.overall), without_cancellation / 2, 1e-100)

        self.rmse = sqrt(self._squared_error.overall)
        self.largest = float(max(self._difference.max(), -self._difference.min()))
        self.overall = self.rmse / self._typical
        self.row_errors = self._relative(self._squared_error.by_row, self._squared_size.by_row)

    def problem(self, limit: float) -> str | None:
        """What is beyond the limit, if anything is, worded to follow the output's name."""
        return next(self._problems(limit), None)

    def _problems(self, limit: float) -> Iterator[str]:
        slice_limit = SLICE_ALLOWANCE * limit
        # Few values average little. A single one is judged as a slice, and from 256 on the limit holds as it is.
        overall_limit = max(limit, slice_limit / self._expected.size**0.25)
        worst_row = self._place(_argmax(self.row_errors))
        if self.overall > overall_limit:
            yield _too_large(self.overall, overall_limit) + (f", most at {worst_row}" if worst_row else "")
        if self.row_errors.max() > slice_limit:
            yield f"at {worst_row} {_too_large(self.row_errors.max(), slice_limit)}"
        for axis in self._sliced_axes():
            errors = self._relative(self._squared_error.by_slice(axis), self._squared_size.by_slice(axis))
            if errors.max() > slice_limit:
                yield f"at {self._slice_name(axis, errors.argmax())} {_too_large(errors.max(), slice_limit)}"
        yield from self._single_values(VALUE_ALLOWANCE * limit)
        yield from self._biases(self._reference.bias_limit(limit))

    def _single_values(self, limit: float) -> Iterator[str]:
        if None in self._reference.axes or self.largest <= limit * self._typical:
            return
        # A value may be small by cancellation, so its neighbours say how large it might have been.
        sizes: Floats = np.abs(self._expected)
        for squared_size in (self._squared_size.by_row[..., None], self._squared_size.by_slice(sizes.ndim - 1)):
            np.maximum(sizes, np.maximum(np.sqrt(squared_size), self._typical), out=sizes)
        errors = np.abs(np.divide(self._difference, sizes, out=sizes), out=sizes)
        if errors.max() > limit:
            yield f"at {self._place(_argmax(errors))} {_too_large(errors.max(), limit)}"

    def _biases(self, limit: float) -> Iterator[str]:
        """A bias is the slope of the difference, regressed on the truth."""
        along = _Products(self._difference, self._expected)
        bias = along.overall / self._typical**2
        if abs(bias) > limit and abs(bias) > limit + self._chance(self._difference, self._expected):
            yield _biased(bias, limit)

        limit *= SLICE_BIAS_ALLOWANCE
        for axis in self._sliced_axes():
            is_column = axis == self._expected.ndim - 1
            rows = self.row_errors.size // (1 if is_column else self._expected.shape[axis])
            if rows < _FEWEST_ROWS_FOR_BIAS:
                continue
            biases = along.by_slice(axis) / np.maximum(self._squared_size.by_slice(axis), self._typical**2)
            worst = int(np.abs(biases).argmax())
            excess = abs(biases[worst]) - limit
            if excess > 0 and excess > self._chance(*(x.take(worst, axis) for x in (self._difference, self._expected))):
                yield f"at {self._slice_name(axis, worst)} {_biased(biases[worst], limit)}"

    def _chance(self, difference: Floats, expected: Floats) -> float:
        """The bias that errors of these sizes could show if their signs were random."""
        size = max(float(np.square(expected).sum()), expected.size * self._typical**2)
        return _STANDARD_ERRORS * float(np.linalg.norm(difference * expected)) / size

    def _relative(self, squared_error: Floats, squared_size: Floats) -> Floats:
        return np.sqrt(squared_error) / np.maximum(np.sqrt(squared_size), self._typical)

    def _sliced_axes(self) -> list[int]:
        """The axes along which a slice is a part of the output, and is neither all of it nor a single value."""
        shape, reference = self._expected.shape, self._reference
        skipped = {axis for axis, name in enumerate(reference.axes) if name is None}
        if reference.locate:  # each matrix has its own sample of rows
            skipped.add(len(shape) - 2)
        return [axis for axis, size in enumerate(shape) if axis not in skipped and 1 < size < self._expected.size]

    def _slice_name(self, axis: int, index: int | np.integer[Any]) -> str:
        names = self._reference.axes
        return f"{before_index(str(names[axis]))} {index}" if names else f"index {index} of axis {axis}"

    def _place(self, index: Index) -> str:
        """A row or a value, in the output's own terms."""
        reference, row_rank = self._reference, self._expected.ndim - 1
        if reference.locate:
            index = (*reference.locate(index[:row_rank]), *index[row_rank:])
        if not index or not self._rank:
            return ""
        if not reference.axes:
            return f"row {list(index)}" if len(index) == row_rank else str(list(index))
        return _named(reference.axes, index, self._expected.shape)


def _named(axes: Sequence[str | None], index: Index, shape: tuple[int, ...]) -> str:
    """An axis of size 1 is left out."""
    places = zip(axes, index, shape, strict=False)
    return ", ".join(f"{before_index(str(name))} {i}" for name, i, size in places if size > 1)


def _argmax(values: Floats) -> Index:
    return tuple(int(i) for i in np.unravel_index(values.argmax(), values.shape))


def _too_large(error: float | np.floating[Any], limit: float) -> str:
    return f"has relative error {percent(float(error))}, limit {percent(limit)}"


def _biased(bias: float, limit: float) -> str:
    return f"is {percent(abs(bias))} too {'large' if bias > 0 else 'small'} on average, limit {percent(limit)}"
