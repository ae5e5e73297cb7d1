"""What a report is made of. Every string here is plain text; each output format escapes it for itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from kernelmark.report.frames import FILTERS, fairly

Record = dict[str, Any]
MOST_ROWS = 1000  # of a table on the page; its CSV has them all


class Cell(NamedTuple):
    text: str
    note: str = ""  # in smaller print
    style: str = ""  # number, code, prose, good, case, bad, warn, idle or quiet


class Line(NamedTuple):
    cells: list[Cell]
    tags: Mapping[str, list[str]]  # what the page's filters match


@dataclass(frozen=True)
class Table:
    name: str  # of its CSV, and its key in the JSON
    title: str
    data: pl.DataFrame
    cells: Callable[[Record], Mapping[str, Cell]]
    empty: str = ""  # said in place of a table with no rows
    caption: str = ""

    @cached_property
    def _shown(self) -> list[tuple[Record, Mapping[str, Cell]]]:
        return [(record, self.cells(record)) for record in fairly(self.data, MOST_ROWS).iter_rows(named=True)]

    @cached_property
    def header(self) -> dict[str, bool]:
        """The columns that hold anything, and whether they hold numbers."""
        names = dict.fromkeys(name for _, cells in self._shown for name in cells)
        columns = {name: [c[name] for _, c in self._shown if name in c and c[name].text] for name in names}
        return {name: any(c.style == "number" for c in column) for name, column in columns.items() if column}

    @property
    def lines(self) -> list[Line]:
        def tags(record: Record) -> dict[str, list[str]]:
            return {key: v if isinstance(v := record[key], list) else [v] for key in FILTERS if key in record}

        return [Line([cells.get(name, Cell("")) for name in self.header], tags(r)) for r, cells in self._shown]


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: Sequence[str]
    data: pl.DataFrame  # becomes its CSV
    drawing: Any  # an Altair chart of that data
    table: Table | None = None
    wide: bool = False

    @property
    def tags(self) -> dict[str, list[str]]:
        return {key: self.data[key].drop_nulls().unique().sort().to_list() for key in FILTERS}


@dataclass(frozen=True)
class Topic:
    """A section. Its charts are made one by one, only as far as the report has room for them."""

    name: str
    title: str
    intro: str
    tables: Sequence[Table] = ()
    charts: Iterable[Chart] = ()
    empty: str = ""  # how to get something here; without it an empty topic is left out
    share: float = 1  # the most that it takes of the room for charts
    counts: Mapping[str, int] = field(default_factory=dict)


class Notice(NamedTuple):
    kind: str  # missing, skipped or unfinished
    subject: str
    text: str
