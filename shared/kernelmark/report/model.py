"""What a report is made of. Every string here is plain text; each output format escapes it for itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from kernelmark.report.frames import FILTERS, fairly

Record = dict[str, Any]
MOST_ROWS = 500  # of a table on the page; its CSV has them all


class Cell(NamedTuple):
    text: str
    note: str = ""  # in smaller print
    style: str = ""  # number, code, prose, good, case, place, bad, warn, idle or quiet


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
    first: int = 12  # rows shown until the reader asks for all

    def lay_out(self, most: int = MOST_ROWS) -> tuple[dict[str, bool], list[Line]]:
        """The columns that hold anything, with whether that is numbers, and at most so many lines."""
        records = fairly(self.data, most).to_dicts()
        rows = [self.cells(record) for record in records]
        names = dict.fromkeys(name for row in rows for name in row)
        styles = {name: {row[name].style for row in rows if row[name].text} for name in names}
        header = {name: bool(found & {"number", "quiet"}) for name, found in styles.items() if found}
        tags = [{key: v if isinstance(v := r[key], list) else [v] for key in FILTERS if key in r} for r in records]
        return header, [Line([row[name] for name in header], tag) for row, tag in zip(rows, tags, strict=True)]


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
    share: float = 1 / 4  # the most that it takes of the room for charts
    counts: Mapping[str, int] = field(default_factory=dict)


class Notice(NamedTuple):
    kind: str  # missing, skipped or unfinished
    subject: str
    text: str
