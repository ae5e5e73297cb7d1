"""A failed row's diagnosis and command, as people read them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from kernelmark.results.row import Row
from kernelmark.results.table import Table
from kernelmark.results.text import kernel_label, printable

_MOST_EXPLAINED = 10
_MARKS = {" ": "not checked", ".": "right", "-": "under a tenth wrong", "+": "partly wrong", "#": "mostly wrong"}


def explanation(row: Row) -> str:
    """All that a row says of its failure, as plain text: the message, the diagnosis, and the command."""
    outcome = "is wrong" if row.status == "wrong" else "failed"
    lines = [f"{row.kernel} {outcome}: {row.message}", *row.diagnosis.get("lines", []), *_verbatim(row)]
    return "\n".join(map(printable, lines))


def explanation_tables(rows: Sequence[Row]) -> Iterator[Table]:
    """The first failure of each kernel and kind. One fault usually fails many cases in the same way."""
    failed = [row for row in rows if row.failed and (row.diagnosis or row.command)]
    firsts: dict[tuple[str, str, str], Row] = {}
    for row in failed:
        firsts.setdefault((row.workload, row.kernel, row.status), row)
    shown = list(firsts.values())[:_MOST_EXPLAINED]
    for row in shown:
        side = f" ({row.stage})" if row.stage in ("before", "after") else ""
        title = f"{row.status}: {kernel_label(row.kernel, row.config)} on {row.workload} {row.case}{side}"
        yield Table(title, notes=row.diagnosis.get("lines", []), verbatim=_verbatim(row))
    if len(failed) > len(shown):
        yield Table(notes=[f"{len(shown)} of {len(failed):,} failed rows are explained here; --format json has all."])


def _verbatim(row: Row) -> list[str]:
    lines = list(row.diagnosis.get("stack", []))
    if error_map := row.diagnosis.get("map"):
        lines += drawn(error_map)
    if row.command:
        lines += ["To repeat it:", f"  {row.command}"]
    return lines


def _mark(share: float | None) -> str:
    if share is None:
        return " "
    return "." if share == 0 else "-" if share < 0.1 else "+" if share < 0.7 else "#"


def _range(name: str, start: int, stop: int) -> str:
    return f"{name} {start}" if stop == start + 1 else f"{name} {start}–{stop - 1}"


def drawn(error_map: Mapping[str, Any]) -> list[str]:
    """A character for each cell. Neighbouring lines that look the same are drawn once."""
    down, across = error_map["down"], error_map["across"]
    pictures = ["".join(map(_mark, cells)) for cells in error_map["cells"]]
    labelled, line = [], 0
    for picture, same in groupby(pictures):
        first, line = line, line + len(list(same))
        labelled.append((_range(down["name"], down["edges"][first], down["edges"][line]) if down else "", picture))

    edges = across["edges"]
    scale = _range(across["name"], 0, edges[-1]) + (f", {edges[1]} to a mark" if edges[1] > 1 else "")
    key = ", ".join(f"'{mark}' {meaning}" for mark, meaning in _MARKS.items() if mark in "".join(pictures))
    width = max(len(label) for label, _ in labelled)
    return [
        f"Map of {error_map['array']} ({key}):",
        f"  {'':{width}}  {scale}",
        *(f"  {label:{width}} |{picture}|" for label, picture in labelled),
    ]
