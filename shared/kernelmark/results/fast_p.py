"""KernelBench's summary of many solutions: the share that are right, and over p times as fast as their reference."""

from collections.abc import Iterable

from kernelmark.results.row import Row
from kernelmark.results.table import Table

SPEEDUPS = (0, 0.5, 1, 1.5, 2)


def _solutions(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.kernel != "reference"]


def _counts(row: Row, p: float) -> bool:
    if p == 0:
        return row.status in ("ok", "checked")
    # A speed-up that was given no verdict is in doubt, and one over another solution means nothing here.
    return row.baseline == "reference" and row.verdict is not None and (row.speedup or 0) > p


def fast_p(rows: Iterable[Row], p: float) -> float:
    """Every solution's row counts once, whether it is wrong, crashed or could not be checked."""
    solutions = _solutions(rows)
    return sum(_counts(row, p) for row in solutions) / len(solutions) if solutions else 0.0


def fast_p_table(rows: Iterable[Row]) -> Table:
    solutions = _solutions(rows)
    lines = [
        {
            "p": f"{p:g}",
            "solutions": str(sum(_counts(row, p) for row in solutions)),
            "fast_p": f"{fast_p(solutions, p):.1%}",
        }
        for p in SPEEDUPS
    ]
    notes = ["fast_p is the share that are right and over p times as fast as the reference."]
    if unchecked := sum(row.status in ("unsupported", "oom") for row in solutions):
        notes.append(f"Could not be checked, and count as not right: {unchecked}.")
    return Table(f"fast_p of {len(solutions)} solutions", lines, notes)
