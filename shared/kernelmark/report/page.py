"""The report as one HTML file, which loads nothing and reads well without its script."""

import re
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from kernelmark.report.compose import Report
from kernelmark.report.wording import count, joined
from kernelmark.results.text import MISSING, printable


class Tile(NamedTuple):
    number: str
    label: str
    topic: str
    style: str = ""


def headline(report: Report) -> list[Tile]:
    sizes = {table.name: len(table.data) for table in report.tables}
    wrong, slower, timings = sizes["wrong"], sizes["slower"], sizes.get("timings", 0)
    compared = next(topic.counts["compared"] for topic in report.findings if topic.name == "slower")
    missing = sum(notice.kind == "missing" for notice in report.notices)
    return [
        Tile(f"{wrong:,}", "wrong or failed", "wrong", "bad" if wrong else "good" * bool(report.summary["rows"])),
        Tile(f"{slower:,}", f"slower, of {compared:,} compared", "slower", "bad" if slower else "good")
        if compared
        else Tile(MISSING, "slower: nothing to compare", "slower"),
        Tile(
            f"{timings:,}", f"timing{'s' * (timings != 1)} of {count(report.summary['timed_cases'], 'case')}", "fastest"
        ),
        *[Tile(f"{missing}", f"platform{'s' * (missing > 1)} missing", "notices", "bad")] * bool(missing),
    ]


def scope(report: Report) -> str:
    facts = report.summary
    if not facts["rows"]:
        return "No results."
    devices = count(facts["devices"], "device") + ", no accelerator" * (not facts["accelerators"])
    days = " to ".join(dict.fromkeys([facts["first"], facts["last"]]))
    return joined(
        [
            f"{count(facts['rows'], 'row')} from {count(facts['runs'], 'run')}",
            ", ".join(facts["backends"]),
            devices,
            days,
        ]
    )


def _inline(name: str, svg: str) -> Markup:
    """Vega has escaped the text. Its gradients' names must differ from chart to chart."""
    return Markup(re.sub(r'(<\w+ id="|<[^<>]* (?:fill|clip-path)="url\(#)', rf"\g<1>{name}-", svg))


def _shown(value: object) -> object:
    return printable(value) if type(value) is str and not value.isprintable() else value


def render(report: Report, images: Mapping[str, str]) -> str:
    places = {key: {value: str(at) for at, value in enumerate(values)} for key, values in report.choices.items()}

    def tagged(tags: Mapping[str, list[str]]) -> Markup:
        """Attributes that name the filters' choices by their place, so that no user's text is in them."""
        found = {key: " ".join(places[key][value] for value in values) for key, values in tags.items()}
        return Markup("".join(f' data-{key}="{escape(value)}"' for key, value in found.items()))

    environment = Environment(
        loader=PackageLoader("kernelmark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    script, style = (
        (files("kernelmark.report") / "templates" / name).read_text("utf-8") for name in ("page.js", "page.css")
    )
    return environment.get_template("page.html").render(
        report=report,
        tiles=headline(report),
        scope=scope(report),
        images={name: _inline(name, svg) for name, svg in images.items()},
        tagged=tagged,
        style=Markup(style),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
