"""How far from the truth a kernel may be: three times as far as the reference is, and a few roundings at least."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.deviation import Deviation
from kernelmark.workloads.precision import ROUNDOFF, error_limit
from kernelmark.workloads.reference import Reference

MARGIN = 3
LOOSEST = 0.1  # beyond this, a check can't tell right from wrong
ROUNDINGS = 2

_FLOAT64_LIMIT = 1e-11
_STEP = 1.25


def least_limit(precision: str, terms: int) -> float:
    """What is allowed however exact the reference is. `terms` is the length of the longest sum."""
    if precision == "float64":
        return _FLOAT64_LIMIT
    if precision.startswith("float8"):  # nothing computes in it, so it is rounded to only once
        return ROUNDOFF[precision]
    return error_limit(precision, ROUNDINGS, terms)


def agree_on_special_values(values: NDArray[Any], truth: NDArray[Any]) -> bool:
    """Whether NaN and the infinities stand in the same places."""
    special = ~np.isfinite(truth) | ~np.isfinite(values)
    return np.array_equal(values[special], truth[special], equal_nan=True)


def deviation(values: NDArray[Any], truth: NDArray[Any]) -> Deviation:
    """Over the places where both are finite."""
    finite = np.isfinite(truth) & np.isfinite(values)
    if not finite.all():
        values, truth = np.where(finite, values, 0), np.where(finite, truth, 0)
    return Deviation(values, truth, Reference(shape=truth.shape, values=truth))


def calibrated(honest: NDArray[Any], truth: NDArray[Any], least: float) -> float:
    """The limit within which an honest answer passes every test, on the whole and on each part, with the margin."""
    if honest.shape != truth.shape or not agree_on_special_values(honest, truth):
        return np.inf
    if not truth.size:
        return least
    found = deviation(honest, truth)
    limit = max(least / MARGIN, found.overall)
    while found.problem(limit):
        limit *= _STEP
    return MARGIN * limit
