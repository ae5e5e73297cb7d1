"""The report as Markdown, short enough to be a GitHub job summary, which holds at most 1 MiB and no local image."""

from collections.abc import Iterator

from kernelmark.report import headline
from kernelmark.report.compose import Report
from kernelmark.report.frames import fairly
from kernelmark.report.model import Listing
from kernelmark.results.table import Cell, Table
from kernelmark.results.text import markdown

_MOST_ROWS, _MOST_BYTES = 100, 900_000
_LEFT_TO_THE_PAGE = frozenset({"timings", "history"})


def excerpt(listing: Listing) -> Table:
    """Some of the rows. Their details become columns, apart from those that only a page can show."""
    data = fairly(listing.data, _MOST_ROWS)
    rows: list[dict[str, Cell]] = [{} for _ in range(len(data))]
    for column in [*listing.columns, *listing.details]:
        if column.style in ("map", "stack", "link"):
            continue
        parts = data.with_columns(text=column.text, note=column.note).select("text", "note")
        for row, (text, note) in zip(rows, parts.iter_rows(), strict=True):
            row[column.name] = Cell(text or "", note or "", column.style)
    return Table(listing.title, rows)


def _table(listing: Listing) -> Iterator[str]:
    table = excerpt(listing)
    yield table.as_markdown()
    if not table.rows:
        yield markdown(listing.empty)
    elif len(table.rows) < len(listing.data):
        yield f"{len(table.rows)} of {len(listing.data):,} rows; all are in `tables/{listing.name}.csv`."


def _header(report: Report) -> Iterator[str]:
    yield "# Kernelmark report"
    yield " · ".join(f"**{finding}**" for finding in headline.findings(report))
    yield markdown(headline.scope(report))
    machines = report.summary["machines"][:_MOST_ROWS]
    yield "\n".join(f"- {markdown(one['machine'])}: {markdown(headline.about_machine(one))}" for one in machines)
    notices = report.notices[:_MOST_ROWS]
    yield "\n".join(f"- **{kind}**: {markdown(subject)}: {markdown(text)}" for kind, subject, text in notices)
    if more := len(report.notices) - len(notices):
        yield f"{more:,} more notices are in `report.json`."


def _blocks(report: Report) -> Iterator[str]:
    yield from _header(report)
    for topic in report.topics:
        tables = report.tables_of(topic)
        if tables and topic.name not in _LEFT_TO_THE_PAGE:
            yield f"## {topic.title}"
            yield markdown(topic.intro)
            for table in tables:
                yield from _table(table)
    if charts := len(report.charts_by_name):
        yield f"The page, `index.html`, also has every timing and {charts} charts, whose files are in `charts/`."


def render(report: Report) -> str:
    whole = ("\n\n".join(filter(None, _blocks(report))) + "\n").encode()
    if len(whole) > _MOST_BYTES:
        whole = whole[:_MOST_BYTES].rpartition(b"\n")[0] + b"\n\nCut short here; the rest is in `index.html`.\n"
    return whole.decode()
