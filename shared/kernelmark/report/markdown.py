"""The report as Markdown, short enough to be a GitHub job summary, which holds at most 1 MiB and no local image."""

from collections.abc import Iterator

from kernelmark.report.compose import Report
from kernelmark.report.model import Listing
from kernelmark.report.page import headline, scope
from kernelmark.results.text import markdown

_MOST_ROWS, _MOST_BYTES = 100, 900_000
_LEFT_TO_THE_PAGE = frozenset({"timings"})


def _table(listing: Listing) -> Iterator[str]:
    table, _ = listing.excerpt(_MOST_ROWS)
    yield table.as_markdown()
    if not table.rows:
        yield markdown(listing.empty)
    elif len(table.rows) < len(listing.data):
        yield f"{len(table.rows)} of {len(listing.data):,} rows; all are in `tables/{listing.name}.csv`."


def _blocks(report: Report) -> Iterator[str]:
    yield "# Kernelmark report"
    yield " · ".join(f"**{tile.number}** {tile.label}" for tile in headline(report))
    yield markdown(scope(report))
    if notices := report.notices[:_MOST_ROWS]:
        yield "\n".join(f"- **{kind}**: {markdown(subject)}: {markdown(text)}" for kind, subject, text in notices)
    if more := len(report.notices) - len(notices):
        yield f"{more:,} more notices are in `report.json`."
    for topic in report.topics:
        beside = [chart for chart in report.charts[topic.name].values() if chart.table]
        if (topic.tables or beside) and topic.name not in _LEFT_TO_THE_PAGE:
            yield f"## {topic.title}"
            yield markdown(topic.intro)
            for table in topic.tables:
                yield from _table(table)
            for chart in beside:
                yield f"**{markdown(chart.title)}**: {markdown('; '.join(chart.subtitle))}"
                yield from _table(chart.table) if chart.table else ()
    if names := [name for charts in report.charts.values() for name in charts]:
        yield f"The page, `index.html`, also has every timing and {len(names)} charts, whose files are in `charts/`."


def render(report: Report) -> str:
    whole = ("\n\n".join(filter(None, _blocks(report))) + "\n").encode()
    if len(whole) > _MOST_BYTES:
        whole = whole[:_MOST_BYTES].rpartition(b"\n")[0] + b"\n\nCut short here; the rest is in `index.html`.\n"
    return whole.decode()
