"""Tables, counts and charts' series as the JSON that the page's script reads.

A column of text is packed as its distinct `values` and, for each row, the `codes` that index them. The values are in
the column's sort order, so the script sorts, searches and filters whole numbers, and never parses what a cell says.
"""

import json

import polars as pl

from kernelmark.report.compose import Report
from kernelmark.report.frames import FILTERS
from kernelmark.report.model import Chart, Column, Count, Listing, Record, Tile
from kernelmark.results.text import printable

_PARTS = ("text", "note", "tone", "link")


def _naturally(text: pl.Expr) -> pl.Expr:
    """A key by which rows=64 comes before rows=128."""
    padded = text.str.to_lowercase().str.replace_all(r"\d+", "000000000$0")
    return padded.str.replace_all(r"0*(\d{10,})", "$1")


def _readable(text: str) -> str:
    return text if text.isprintable() else "\n".join(map(printable, text.split("\n")))


def _packed(texts: pl.Series, order: pl.Series | None = None) -> Record:
    """Without an order, the values sort as text. Where all rows have one value, there are no codes."""
    texts = texts.fill_null("")
    if order is None:
        values = texts.unique().to_frame("text").sort(_naturally(pl.col("text")), "text")["text"]
    else:
        least = pl.DataFrame({"text": texts, "order": order}).group_by("text").agg(pl.col("order").min())
        values = least.sort("order", "text", nulls_last=True)["text"]
    codes = texts.cast(pl.Enum(values)).to_physical().to_list() if len(values) > 1 else None
    return {"values": values.to_list(), "codes": codes}


def _column(data: pl.DataFrame, column: Column) -> Record | None:
    """None for a column with no text."""
    expressions = {part: getattr(column, part) for part in _PARTS}
    parts = data.with_columns(**expressions, order=column.order)
    packed = {"text": _packed(parts["text"], None if column.order is None else parts["order"])}
    if not any(packed["text"]["values"]):
        return None
    packed["note"] = _packed(parts["note"], None if column.order is None else parts["order"])
    packed |= {part: _packed(parts[part]) for part in ("tone", "link")}
    for part in ("text", "note"):
        packed[part]["values"] = list(map(_readable, packed[part]["values"]))
    return {"name": printable(column.name), "style": column.style, "kernel": column.kernel, **packed}


def _tag_names(data: pl.DataFrame, by_case: bool = False) -> list[str]:
    names = [*FILTERS, "case"] if by_case else FILTERS
    return [name for name in names if name in data.columns]


def _tags(data: pl.DataFrame, by_case: bool = False) -> Record:
    """What the filters match. A filter that has no column here doesn't apply."""
    return {name: _packed(data[name]) for name in _tag_names(data, by_case)}


def _table(listing: Listing) -> Record:
    data = listing.data
    return {
        "length": len(data),
        "pageSize": listing.page_size,
        "tags": _tags(data, listing.by_case),
        "columns": [packed for column in listing.columns if (packed := _column(data, column))],
        "details": [packed for column in listing.details if (packed := _column(data, column))],
    }


def _count(count: Count) -> Record:
    sizes = count.rows.group_by(_tag_names(count.rows), maintain_order=True).len()
    return {"label": count.label, "length": len(sizes), "sizes": sizes["len"].to_list(), "tags": _tags(sizes)}


def _tile(tile: Tile) -> Record:
    return {
        "count": _count(tile.count),
        "basis": _count(tile.basis) if tile.basis else None,
        "doubts": [_count(doubt) for doubt in tile.doubts],
    }


def _chart(chart: Chart) -> Record:
    """A row for each series. One that mixes several values of a tag matches none, so no stray mark is left."""
    tags = [pl.col(name) for name in _tag_names(chart.data, chart.by_case)]
    only_values = [pl.when(tag.n_unique() == 1).then(tag.first()) for tag in tags]
    if chart.colours:
        series = chart.data.group_by("series", maintain_order=True).agg(only_values)
        colours = [chart.colours[name] for name in series["series"]]
    else:
        series, colours = chart.data.select(only_values), []
    return {"length": len(series), "tags": _tags(series, chart.by_case), "colours": colours}


def pack(report: Report) -> str:
    """JSON that is safe inside a script element, since it holds no `<`."""
    content = {
        "choices": {name: [[value, printable(value)] for value in values] for name, values in report.choices.items()},
        "tiles": {topic.name: _tile(topic.tile) for topic in report.topics if topic.tile},
        "tables": {table.name: _table(table) for table in report.tables if len(table.data)},
        "charts": {name: _chart(chart) for name, chart in report.charts_by_name.items()},
    }
    return json.dumps(content, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
