"""Say so when a kernel passes, but with several times its baseline's error."""

from collections.abc import Sequence
from dataclasses import replace

from kernelmark.results.row import Row
from kernelmark.workloads.precision import ROUNDOFF

SEVERAL = 3
_NEGLIGIBLE = 0.1  # of the limit; below this, errors differ severalfold just by the order of a sum


def _passed(row: Row) -> bool:
    return row.status in ("ok", "checked") and row.rel_error is not None


def with_accuracy(row: Row, baseline: Row, name: str) -> Row:
    """A kernel that declares another precision than its baseline's has already said that its error differs."""
    if not (_passed(row) and _passed(baseline)) or row.precision != baseline.precision:
        return row
    error, theirs = row.rel_error or 0, baseline.rel_error or 0
    # A baseline with few values may be exact by luck, so it is charged at least a typical rounding.
    fair = max(theirs, ROUNDOFF.get(row.precision or "", 0) / 3)
    if error <= SEVERAL * fair or error <= _NEGLIGIBLE * (row.error_limit or 0):
        return row
    how_much = f"{error / theirs:,.1f} times that of {name}" if theirs else f"{error:.1e}, where {name} has none"
    message = "; ".join(filter(None, [row.message, f"it passes, but its error is {how_much}"]))
    return replace(row, flags=sorted({*row.flags, "less-accurate"}), message=message)


def accuracy_against_first(rows: Sequence[Row]) -> list[Row]:
    baseline = next(filter(_passed, rows), None)
    if baseline is None:
        return list(rows)
    return [with_accuracy(row, baseline, "the baseline") for row in rows]
