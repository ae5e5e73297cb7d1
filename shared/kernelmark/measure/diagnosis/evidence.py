"""One view of a wrong output, beside its true values, with each wrong value marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.deviation import Deviation
from kernelmark.measure.diagnosis.axes import Axis, Mask, along, axis_names
from kernelmark.workloads.precision import Floats
from kernelmark.workloads.reference import Index, Reference

# A value counts as wrong beyond this many times the limit, which is for the whole output's root mean square.
STANDS_OUT = 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Marks:
    """Which values are wrong. The mask has an axis for each of `axes`, and then perhaps one more of size 1."""

    axes: list[Axis]
    wrong: Mask

    def place(self, index: Index) -> Index:
        """From an index in the view to one in the output."""
        return tuple(int(np.broadcast_to(axis.indices, self.wrong.shape)[index]) for axis in self.axes)

    def named(self, index: Index) -> str:
        places = zip(self.axes, self.place(index), strict=True)
        return ", ".join(axis.at(place) for axis, place in places if axis.size > 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence(Marks):
    """Its arrays have rank 1 or more. In a projection, `errors` and `wrong` hold one entry for each row."""

    reference: Reference
    output: NDArray[Any]
    observed: NDArray[Any]
    expected: NDArray[Any]
    errors: Floats  # relative to `sizes`; infinite for a NaN
    sizes: Floats  # how large each value might have been
    limit: float  # 0 where values must be exact

    @property
    def projected(self) -> bool:
        return None in self.reference.axes

    def passes_but_for(self, excused: Mask) -> bool:
        """Whether the values would pass if these were right."""
        if (self.wrong & ~excused).any():
            return False
        if not self.limit:
            return True
        finite = np.isfinite(self.expected)
        expected = np.where(finite, self.expected, 0)
        mended = np.where(excused | ~finite, expected, self.observed)
        shape = self.reference.expected.shape
        return not Deviation(mended.reshape(shape), expected.reshape(shape), self.reference).problem(self.limit)

    def scales(self) -> Floats | None:
        """What the view multiplies each of the output's values by. None for a view that does more than that."""
        if not self.reference.derived:
            return np.broadcast_to(1.0, self.observed.shape)
        if self.projected or self.output.ndim != self.observed.ndim or self.output.dtype.kind != "f":
            return None
        scales = np.asarray(self.reference.observe(np.ones_like(self.output)))
        in_view = self.output[tuple(map(slice, scales.shape))]
        if in_view.shape != scales.shape:
            return None
        agrees = np.isclose(in_view * scales, self.observed, equal_nan=True) | (scales == 0)
        return scales if agrees.all() else None

    def expected_output(self) -> NDArray[Any] | None:
        """The true output in its own terms, with NaN where the oracle says nothing. None for a projection."""
        reference, scales = self.reference, self.scales()
        if scales is None or self.observed.ndim != max(self.output.ndim, 1):
            return None
        if not reference.derived and reference.expected.shape == reference.shape:
            return reference.expected
        whole = np.full(reference.shape, np.nan)
        whole[tuple(axis.indices for axis in self.axes)] = np.where(scales != 0, self.expected / scales, np.nan)
        return whole


def examine(output: NDArray[Any], reference: Reference, limit: float) -> Evidence:
    observed, expected = np.atleast_1d(reference.observe(output), reference.expected)
    if expected.dtype.kind == "f" and limit:
        sizes = _sizes(expected, reference)
        errors = _errors(observed, expected, sizes)
    else:
        limit, sizes = 0.0, np.broadcast_to(1.0, expected.shape)
        errors = _errors(observed, expected, sizes)
    if None in reference.axes:
        errors = np.sqrt(np.square(errors).mean(axis=-1, keepdims=True))
    return Evidence(
        axes=_axes(reference, expected.shape),
        wrong=errors > STANDS_OUT * limit,
        reference=reference,
        output=output,
        observed=observed,
        expected=expected,
        errors=errors,
        sizes=sizes,
        limit=limit,
    )


def _sizes(expected: Floats, reference: Reference) -> Floats:
    """A value may be small by cancellation, so its row, its column and the whole say how large it might have been."""
    squares = np.square(np.where(np.isfinite(expected), expected, 0), dtype=np.float64)
    by_row = squares.mean(axis=-1, keepdims=True)
    by_column = squares.mean(axis=tuple(range(squares.ndim - 1)))
    without_cancellation = reference.typical_norm / sqrt(expected.shape[-1])
    typical = max(float(by_row.mean()), (without_cancellation / 2) ** 2, 1e-200)
    for floor in (by_row, by_column, typical):
        np.maximum(squares, floor, out=squares)
    return np.sqrt(squares, out=squares)


def _errors(observed: NDArray[Any], expected: NDArray[Any], sizes: Floats) -> Floats:
    errors = np.abs(np.subtract(observed, expected, dtype=np.float64)) / sizes
    errors[np.isnan(errors)] = np.inf
    matched = (observed == expected) | (np.isnan(observed) & np.isnan(expected))
    if expected.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 can't tell large integers apart
    errors[matched] = 0
    return errors


def _axes(reference: Reference, shape: tuple[int, ...]) -> list[Axis]:
    names = axis_names(reference.axes, len(shape))
    axes = [Axis(name, shape[axis], along(axis, shape)) for axis, name in enumerate(names)]
    if reference.locate:
        rows = np.array([reference.locate(index)[-1] for index in np.ndindex(shape[:-1])])
        axes[-2] = Axis(names[-2], reference.shape[-2], rows.reshape(*shape[:-1], 1), sampled=True)
    return axes[:-1] if None in reference.axes else axes


def marks_in_output(views: Sequence[Evidence], wrong: Mask) -> Marks:
    """For what needs no oracle, and so can be marked in the whole output, whatever part of it is in view."""
    first, last = views[0].reference.axes, views[-1].reference.axes
    given = (*first[:-1], last[-2] if last != first else "column") if None in first else first
    names = axis_names(given, wrong.ndim)
    axes = [Axis(name, wrong.shape[axis], along(axis, wrong.shape)) for axis, name in enumerate(names)]
    return Marks(axes=axes, wrong=wrong)
