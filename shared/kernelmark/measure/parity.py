"""Judge a kernel's outputs against the oracle: their number, shapes and dtypes, and then their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelmark.measure.deviation import Deviation
from kernelmark.workloads.reference import Reference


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
    """The first reference that fails, or else the first one's errors.

    `dtype` and `limit` are the case's, and hold for each reference that has none of its own.
    """
    wanted = [r for r in references if not r.optional or r.output < len(outputs)]
    count = 1 + max(reference.output for reference in wanted)
    if len(outputs) != count:
        return Parity(problem=f"returned {len(outputs)} arrays, not {count}")
    results = []
    for reference in wanted:
        result = judge_one(outputs[reference.output], reference, dtype, limit)
        if result.problem:
            return result
        results.append(result)
    return results[0]


def judge_one(output: Output, reference: Reference, case_dtype: str, case_limit: float) -> Parity:
    name, dtype = reference.name, reference.dtype or case_dtype
    if output.values.shape != reference.shape:
        return Parity(problem=f"{name} has shape {output.values.shape}, not {reference.shape}")
    if output.dtype != dtype:
        return Parity(problem=f"{name} has dtype {output.dtype}, not {dtype}")

    with np.errstate(all="ignore"):  # a view of infinities is reported below
        observed, expected = np.asarray(reference.observe(output.values)), reference.expected
    if expected.dtype.kind != "f":
        return _judge_integers(observed, expected, name)
    if not np.isfinite(expected).all():  # such as the logarithm of an empty sum, which must be matched exactly
        special = ~np.isfinite(expected)
        matched = (observed == expected) | (np.isnan(observed) & np.isnan(expected))
        if (special & ~matched).any():
            return Parity(problem=f"{name} lacks {_located(special & ~matched, 'NaN or infinite values')}")
        observed, expected = np.where(special, 0, observed), np.where(special, 0, expected)
        checked = observed
    else:
        checked = output.values if reference.rewritten is None else observed
    if not np.isfinite(checked).all():
        return Parity(problem=f"{name} has {_located(~np.isfinite(checked), 'NaN, infinite or unwritten values')}")
    if not np.isfinite(observed).all():  # such as an index that is out of range, which `ties` can't score
        return Parity(problem=f"{name} has values that can't be right, and whose error can't be measured")
    if not expected.size:
        return Parity(rel_error=0.0, row_error=0.0, rows_checked=0)

    deviation = Deviation(observed, expected, reference)
    problem = deviation.problem(reference.limit_given(case_limit))
    return Parity(
        problem=problem and f"{name} {problem}",
        rel_error=deviation.overall,
        row_error=float(deviation.row_errors.max()),
        rows_checked=deviation.row_errors.size,
        max_error=None if reference.derived else deviation.largest,
        rmse=None if reference.derived else deviation.rmse,
    )


def _judge_integers(observed: NDArray[Any], expected: NDArray[Any], name: str) -> Parity:
    """They must be exact. The error is the share of them that differ."""
    differing = observed != expected
    if not differing.any():
        return Parity(rel_error=0.0)
    first = np.unravel_index(np.argmax(differing), differing.shape)
    problem = (
        f"{name} has {_located(differing, 'wrong values')}: {observed[first]}, not {expected[first]}; "
        "if several answers can be right, give the reference a ties= function"
    )
    return Parity(problem=problem, rel_error=float(differing.mean()))


def _located(bad: NDArray[np.bool_], what: str) -> str:
    first = [int(i) for i in np.unravel_index(np.argmax(bad), bad.shape)]
    return f"{np.count_nonzero(bad):,} {what}, first at {first}"
