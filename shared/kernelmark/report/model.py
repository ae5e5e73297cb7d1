"""What a report is made of. Every string here is plain text; each output format escapes it for itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

Record = dict[str, Any]
NOTHING = pl.lit(None, pl.String)


@dataclass(frozen=True)
class Column:
    """How a table's rows read in one column. These are expressions, since the page holds every row of a table."""

    name: str
    text: pl.Expr
    note: pl.Expr = NOTHING  # in smaller print
    style: str = ""  # number, code, case, place, date, link or prose; for a detail also command, stack or map
    tone: pl.Expr = NOTHING  # good, bad, warn, idle or quiet
    order: pl.Expr | None = None  # what it sorts by, if not by its text
    link: pl.Expr = NOTHING  # to another view of the page
    kernel: str | None = None  # in a table with a column for each kernel


@dataclass(frozen=True)
class Listing:
    """A frame, which the report stores whole, and how it looks as a table."""

    name: str  # of its CSV, and its key in the JSON
    title: str
    data: pl.DataFrame
    columns: Sequence[Column]
    empty: str = ""  # said in place of a table with no rows
    caption: str = ""
    details: Sequence[Column] = ()  # too long for a cell, so shown beneath their row
    page_size: int = 12
    by_case: bool = False  # whether a link can narrow it to one case


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: Sequence[str]
    data: pl.DataFrame  # becomes its CSV
    drawing: Any  # an Altair chart of that data
    subject: Sequence[str]  # what it shows, apart from any run or time; this names its files
    colours: Mapping[str, str] = field(default_factory=dict)  # of each series, by which the page's filters find it
    headings: Mapping[str, str] = field(default_factory=dict)  # the CSV's names for drawn fields; "" leaves one out
    tables: Sequence[Listing] = ()
    by_case: bool = False


class Count(NamedTuple):
    """It keeps the rows that it counts, so that the page can count them again under a filter."""

    label: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Tile:
    """A headline figure. One that counts faults is green only if it has a basis and nothing is in doubt."""

    count: Count
    basis: Count | None = None  # the results among which faults were looked for
    doubts: Sequence[Count] = ()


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
    counts: Mapping[str, int] = field(default_factory=dict)  # for report.json
    tile: Tile | None = None


class Notice(NamedTuple):
    kind: str  # missing, skipped or unfinished
    subject: str
    text: str
