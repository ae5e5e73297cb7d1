"""The report as one HTML file, which loads nothing."""

import re
from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kernelmark.report import headline
from kernelmark.report.compose import Report
from kernelmark.report.drawing import IN_THE_DARK
from kernelmark.results.text import printable

# Each script uses only those before it.
_SCRIPTS = ("view.js", "rows.js", "error_map.js", "tables.js", "charts.js", "page.js")
_STYLES = ("page.css", "tables.css")


def _inline(name: str, svg: str) -> Markup:
    """Vega has escaped the text. Its gradients' names must differ from chart to chart."""
    return Markup(re.sub(r'(<\w+ id="|<[^<>]* (?:fill|clip-path)="url\(#)', rf"\g<1>{name}-", svg))


def _shown(value: object) -> object:
    return printable(value) if type(value) is str and not value.isprintable() else value


def _read(names: tuple[str, ...]) -> str:
    return "\n".join((files("kernelmark.report") / "templates" / name).read_text("utf-8") for name in names)


def render(report: Report, packed: str, images: Mapping[str, str]) -> str:
    """`packed` is the JSON for the script, and `images` are the charts as SVG."""
    environment = Environment(
        loader=PackageLoader("kernelmark.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    script = _read(_SCRIPTS)
    return environment.get_template("page.html").render(
        report=report,
        headline=headline,
        images={name: _inline(name, svg) for name, svg in images.items()},
        dark_colours=IN_THE_DARK,
        style=Markup(_read(_STYLES)),
        packed=Markup(packed),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
