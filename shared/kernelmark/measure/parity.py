"""Judge a kernel's outputs against the oracle.

Two errors count: the relative L2 error overall, and the worst row's error over the larger of its own norm and the
root-mean-square row norm, so that one bad tile is not averaged away. There is no absolute tolerance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmark.workloads.reference import Reference

ROW_ALLOWANCE = 4  # the worst of many rows may be this much further off than the whole


class Output(NamedTuple):
    values: NDArray[Any]
    dtype: str  # as it was on the device


@dataclass(frozen=True, kw_only=True)
class Parity:
    problem: str | None = None
    rel_error: float | None = None
    row_error: float | None = None
    max_error: float | None = None
    rmse: float | None = None
    rows_checked: int | None = None


def judge(outputs: Sequence[Output], references: Sequence[Reference], dtype: str, limit: float) -> Parity:
    """The first reference that fails, or else the first one's errors."""
    wanted = [r for r in references if not r.optional or r.output < len(outputs)]
    expected = 1 + max(reference.output for reference in wanted)
    if len(outputs) != expected:
        return Parity(problem=f"returned {len(outputs)} arrays, not {expected}")
    results = [_judge_one(outputs[r.output], r, dtype, limit) for r in wanted]
    return next((result for result in results if result.problem), results[0])


def _judge_one(output: Output, reference: Reference, dtype: str, limit: float) -> Parity:
    name = reference.name
    if output.values.shape != reference.shape:
        return Parity(problem=f"{name} has shape {output.values.shape}, not {reference.shape}")
    if output.dtype != dtype:
        return Parity(problem=f"{name} has dtype {output.dtype}, not {dtype}")
    # An optional output is a cache, whose unused end may hold anything.
    finite = np.isfinite(reference.observe(output.values) if reference.optional else output.values)
    if not finite.all():
        first = [int(i) for i in np.unravel_index(np.argmin(finite), finite.shape)]
        count = finite.size - np.count_nonzero(finite)
        return Parity(problem=f"{name} has {count:,} NaN, infinite or unwritten values, first at {first}")

    expected = np.atleast_2d(reference.values)
    difference = np.atleast_2d(reference.observe(output.values)) - expected
    errors, norms = np.linalg.norm(difference, axis=-1), np.linalg.norm(expected, axis=-1)
    # Where the answer is exactly zero, the tiny floor turns any other value into an enormous error.
    typical = max(_rms(norms), reference.typical_norm / 2, 1e-200)
    row_errors = errors / np.maximum(norms, typical)
    overall, worst = _rms(errors) / typical, float(row_errors.max())
    parity = Parity(rel_error=overall, row_error=worst, rows_checked=errors.size)
    if not reference.derived:
        parity = replace(parity, max_error=float(np.abs(difference).max()), rmse=_rms(difference))
    row_limit = ROW_ALLOWANCE * limit
    limit += (row_limit - limit) / difference.size**2  # a single number averages nothing, and is judged as a row
    if overall <= limit and worst <= row_limit:
        return parity
    row = list(reference.locate(tuple(int(i) for i in np.unravel_index(row_errors.argmax(), errors.shape))))
    if overall > limit:
        return replace(parity, problem=f"{name} is off by {overall:.2g} (limit {limit:.2g}), most in row {row}")
    return replace(parity, problem=f"{name} row {row} is off by {worst:.2g} (limit {row_limit:.2g})")


def _rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
