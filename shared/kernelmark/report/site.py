"""A report on disk: index.html, report.md, report.json, charts/ and tables/."""

import json
import re
from pathlib import Path

from kernelmark.errors import cant_write
from kernelmark.report import images, markdown, packing, page
from kernelmark.report.compose import Report
from kernelmark.report.model import Chart
from kernelmark.report.spreadsheet import write_csv
from kernelmark.results.files import write_atomically

JSON_VERSION = 1
_ONLY_FOR_DRAWING = ("about", "caption", "tick")

# The files that one report has and the next may lack. Version 0.1.0 numbered its charts.
_CHARTS = r"(sweeps|ecosystems|scaling|roofline|errors|tuning|traces|history)-(\d+|[\w-]*-[0-9a-f]{8}(-\d+)*)"
_TABLES = r"fastest-(cpu|accelerator)|above-peak|faster|inconclusive|ecosystems|winners|finalists|history|timings"
_OURS = re.compile(rf"({_CHARTS}|{_TABLES})\.(svg|png|csv)")


def _write_json(path: Path, report: Report) -> None:
    head = {
        "version": JSON_VERSION,
        "summary": report.summary | {key: n for topic in report.topics for key, n in topic.counts.items()},
        "notices": [notice._asdict() for notice in report.notices],
        "charts": [
            {"topic": topic, "title": chart.title, "subtitle": " · ".join(chart.subtitle)}
            | {kind: f"charts/{name}.{kind}" for kind in ("svg", "png", "csv")}
            for topic, charts in report.charts.items()
            for name, chart in charts.items()
        ],
    }
    with path.open("wb") as file:  # tables can be long, so polars spells them, a part at a time
        file.write(json.dumps(head, indent=1).removesuffix("\n}").encode() + b',\n "tables": {')
        for number, table in enumerate(report.tables):
            file.write(f'{"," if number else ""}\n  "{table.name}": ['.encode())
            for place, part in enumerate(table.data.iter_slices(5000)):
                file.write((("," if place else "") + part.write_json()[1:-1]).encode())
            file.write(b"]")
        file.write(b"\n }\n}\n")


def _write_chart_data(path: Path, chart: Chart) -> None:
    unnamed = [field for field, heading in chart.headings.items() if not heading]
    write_csv(path, chart.data.drop(*_ONLY_FOR_DRAWING, *unnamed, strict=False), chart.headings)


def _write(report: Report, out: Path) -> None:
    for folder in (out / "charts", out / "tables"):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in [path for path in folder.iterdir() if _OURS.fullmatch(path.name)]:
            stale.unlink()
    charts, drawn = report.charts_by_name, {}
    with images.svgs(charts.values()) as svgs:  # another process draws them, while this one writes the rest
        for table in report.tables:
            write_csv(out / "tables" / f"{table.name}.csv", table.data)
        _write_json(out / "report.json", report)
        write_atomically(out / "report.md", markdown.render(report).encode())
        packed = packing.pack(report)
        for (name, chart), svg in zip(charts.items(), svgs, strict=True):
            drawn[name], stem = svg, out / "charts" / name
            stem.with_suffix(".svg").write_text(svg, "utf-8")
            stem.with_suffix(".png").write_bytes(images.png(svg))
            _write_chart_data(stem.with_suffix(".csv"), chart)
    write_atomically(out / "index.html", page.render(report, packed, drawn).encode())


def write(report: Report, out: Path) -> None:
    try:
        _write(report, out)
    except OSError as error:
        raise cant_write(out, error) from error
