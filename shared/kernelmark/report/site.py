"""A report on disk: index.html, report.md, report.json, charts/ and tables/."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from kernelmark.errors import UsageError
from kernelmark.report import images, markdown, page
from kernelmark.report.compose import Report
from kernelmark.results.files import write_atomically

JSON_VERSION = 1
_OURS = re.compile(  # the names whose presence varies from one report to the next
    r"((sweeps|ecosystems|scaling|roofline|errors|tuning|traces|history)-\d+|fastest-(cpu|accelerator)"
    r"|faster|finalists|timings)\.(svg|png|csv)"
)


def _write_csv(path: Path, frame: pl.DataFrame) -> None:
    lists = [name for name, kind in frame.schema.items() if kind == pl.List]
    flat = frame.with_columns(pl.col(lists).cast(pl.List(pl.String)).list.join(" "))
    flat.drop("about", strict=False).write_csv(path)


def _json(report: Report) -> str:
    """Tables can be long, so polars spells them."""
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
    tables = ",\n".join(f'"{table.name}": {table.data.write_json()}' for table in report.tables)
    return f'{json.dumps(head, indent=1).removesuffix("}").rstrip()},\n"tables": {{\n{tables}\n}}}}\n'


def _write(report: Report, out: Path) -> None:
    for folder in (out / "charts", out / "tables"):
        folder.mkdir(parents=True, exist_ok=True)
        for stale in [path for path in folder.iterdir() if _OURS.fullmatch(path.name)]:
            stale.unlink()
    charts = {name: chart for charts in report.charts.values() for name, chart in charts.items()}

    def draw(name: str) -> str:
        svg, stem = images.svg(charts[name]), out / "charts" / name
        stem.with_suffix(".svg").write_text(svg, "utf-8")
        stem.with_suffix(".png").write_bytes(images.png(svg))
        _write_csv(stem.with_suffix(".csv"), charts[name].data)
        return svg

    with ThreadPoolExecutor(2) as pool:  # one can make a PNG while the other waits for Vega
        drawn = pool.map(draw, charts)
        for table in report.tables:
            _write_csv(out / "tables" / f"{table.name}.csv", table.data)
        write_atomically(out / "report.json", _json(report).encode())
        write_atomically(out / "report.md", markdown.render(report).encode())
        write_atomically(out / "index.html", page.render(report, dict(zip(charts, drawn, strict=True))).encode())


def write(report: Report, out: Path) -> None:
    try:
        _write(report, out)
    except OSError as error:
        raise UsageError(f"can't write to {out}: {error.strerror or error}") from error
