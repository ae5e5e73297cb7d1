"""A frame as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Mapping
from pathlib import Path

import polars as pl

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first:
# https://owasp.org/www-community/attacks/CSV_Injection
_FORMULA = r"^\s*[=+\-@]"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?$"


def _as_text(cell: pl.Expr) -> pl.Expr:
    is_formula = cell.str.contains(_FORMULA) & ~cell.str.contains(_NEGATIVE_NUMBER)
    return pl.when(is_formula).then("'" + cell).otherwise(cell).name.keep()


def _headings(columns: list[str], wanted: Mapping[str, str]) -> list[str]:
    """A user's name for a column gives way to ours, where the two are the same."""
    taken = {name for name in columns if name not in wanted}
    headings = []
    for name in columns:
        heading = wanted.get(name, name)
        while name in wanted and heading in taken:
            heading += "_"
        taken.add(heading)
        headings.append(f"'{heading}" if re.match(_FORMULA, heading) else heading)
    return headings


def write_csv(path: Path, frame: pl.DataFrame, headings: Mapping[str, str] | None = None) -> None:
    """`headings` renames some columns."""
    if "times" in frame.columns:
        frame = frame.explode("times").unnest("times")
    frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join("; "))
    frame = frame.with_columns(_as_text(pl.col(name)) for name, kind in frame.schema.items() if kind == pl.String)
    frame.columns = _headings(frame.columns, headings or {})
    frame.write_csv(path)
