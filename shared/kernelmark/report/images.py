"""A chart as SVG and PNG. Nothing is fetched: vl-convert carries Vega and its font."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from math import isfinite
from multiprocessing import get_context
from textwrap import shorten, wrap
from typing import Any

import altair as alt
import vl_convert

from kernelmark.report.drawing import DATA, THEME
from kernelmark.report.model import Chart
from kernelmark.results.text import printable

_WIDTH = 490  # two fit side by side on a laptop, and one is still legible on a phone


def _plain(value: Any) -> Any:
    """Without control characters, which XML forbids, or numbers that JSON does."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str):
        return value if value.isprintable() else printable(value)
    return None if isinstance(value, float) and not isfinite(value) else value


def specification(chart: Chart) -> dict[str, Any]:
    """Vega-Lite. The data goes in last, since Altair is slow to walk it."""
    subtitle = [line for part in chart.subtitle for line in wrap(part, _WIDTH // 7, max_lines=3, placeholder=" …")]
    spec = chart.drawing.to_dict(validate=False)
    spec |= {
        "title": {"text": shorten(chart.title, _WIDTH // 7, placeholder=" …"), "subtitle": subtitle},
        "width": _WIDTH,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "config": THEME,
        "datasets": spec.get("datasets", {}) | {DATA: json.loads(chart.data.write_json())},
    }
    return _plain(spec)


@contextmanager
def svgs(charts: Iterable[Chart]) -> Iterator[Iterator[str]]:
    """Vega is most of a report's time and holds the interpreter's lock, so it draws in a process of its own."""
    version = ".".join(alt.SCHEMA_VERSION.removeprefix("v").split(".")[:2])
    known = version if version in vl_convert.get_vegalite_versions() else None
    draw = partial(vl_convert.vegalite_to_svg, vl_version=known, allowed_base_urls=[])
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    try:
        yield pool.map(draw, map(specification, charts))
    finally:
        pool.shutdown(cancel_futures=True)


def png(drawing: str) -> bytes:
    return vl_convert.svg_to_png(drawing, scale=1.5)
