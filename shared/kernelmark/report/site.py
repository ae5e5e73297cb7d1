"""A report on disk: index.html, report.md, report.json, charts/ and tables/."""

import json
import re
from pathlib import Path

import polars as pl

from kernelmark.errors import cant_write
from kernelmark.report import images, markdown, page
from kernelmark.report.compose import Report
from kernelmark.results.files import write_atomically

JSON_VERSION = 1
_OURS = re.compile(  # the names whose presence varies from one report to the next
    r"((sweeps|ecosystems|scaling|roofline|errors|tuning|traces|history)-\d+|fastest-(cpu|accelerator)"
    r"|above-peak|faster|finalists|timings)\.(svg|png|csv)"
)


def _write_csv(path: Path, frame: pl.DataFrame) -> None:
    if "times" in frame.columns:
        frame = frame.explode("times").unnest("times")
    frame.with_columns(pl.col(pl.List(pl.String)).list.join("; ")).drop("about", "caption", strict=False).write_csv(
        path
    )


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
            file.write(f'{"," * bool(number)}\n  "{table.name}": ['.encode())
            for place, part in enumerate(table.data.iter_slices(5000)):
                file.write(("," * bool(place) + part.write_json()[1:-1]).encode())
            file.write(b"]")
        file.write(b"\n }\n}\n")


def _write(report: Report, out: Path) -> None:
    for folder in (out / "charts", out / "tables"):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in [path for path in folder.iterdir() if _OURS.fullmatch(path.name)]:
            stale.unlink()
    charts = {name: chart for charts in report.charts.values() for name, chart in charts.items()}
    drawn = {}
    with images.svgs(charts.values()) as svgs:
        for table in report.tables:
            _write_csv(out / "tables" / f"{table.name}.csv", table.data)
        _write_json(out / "report.json", report)
        write_atomically(out / "report.md", markdown.render(report).encode())
        for name, svg in zip(charts, svgs, strict=True):
            drawn[name], stem = svg, out / "charts" / name
            stem.with_suffix(".svg").write_text(svg, "utf-8")
            stem.with_suffix(".png").write_bytes(images.png(svg))
            _write_csv(stem.with_suffix(".csv"), charts[name].data)
    write_atomically(out / "index.html", page.render(report, drawn).encode())


def write(report: Report, out: Path) -> None:
    try:
        _write(report, out)
    except OSError as error:
        raise cant_write(out, error) from error
