"""What a report is made of. Every string here is plain text; each output format escapes it for itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from kernelmark.report.frames import FILTERS, fairly
from kernelmark.results.table import Cell, Table

Record = dict[str, Any]
Tags = dict[str, list[str]]  # what the page's filters match
MOST_ROWS = 500  # of a table on the page; its CSV has them all


@dataclass(frozen=True)
class Listing:
    """A frame, which the report stores whole, and how its records look as a table."""

    name: str  # of its CSV, and its key in the JSON
    title: str
    data: pl.DataFrame
    cells: Callable[[Record], Mapping[str, Cell]]
    empty: str = ""  # said in place of a table with no rows
    caption: str = ""
    first: int = 12  # rows shown until the reader asks for all

    def excerpt(self, most: int = MOST_ROWS) -> tuple[Table, list[Tags]]:
        """A table of at most so many rows, and each row's tags."""
        records = fairly(self.data, most).to_dicts()
        return Table(self.title, [self.cells(record) for record in records]), [_tags(record) for record in records]


def _tags(record: Record) -> Tags:
    values = {key: record[key] for key in FILTERS if key in record}
    return {key: value if isinstance(value, list) else [value] for key, value in values.items()}


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: Sequence[str]
    data: pl.DataFrame  # becomes its CSV
    drawing: Any  # an Altair chart of that data
    table: Listing | None = None
    wide: bool = False

    @property
    def tags(self) -> Tags:
        return {key: self.data[key].drop_nulls().unique().sort().to_list() for key in FILTERS}


@dataclass(frozen=True)
class Topic:
    """A section. Its charts are made one by one, only as far as the report has room for them."""

    name: str
    title: str
    intro: str
    tables: Sequence[Listing] = ()
    charts: Iterable[Chart] = ()
    empty: str = ""  # how to get something here; without it an empty topic is left out
    share: float = 1 / 4  # the most that it takes of the room for charts
    counts: Mapping[str, int] = field(default_factory=dict)


class Notice(NamedTuple):
    kind: str  # missing, skipped or unfinished
    subject: str
    text: str
