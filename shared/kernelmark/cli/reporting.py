"""The command that turns stored runs into a report."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kernelmark.run.request import RUNS


def report(
    sources: Annotated[
        list[Path] | None, Argument(metavar="[DIR]...", help=f"Folders or files of results. Default: {RUNS}")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="DIR", help="The results to compare with. Default: each kernel's earlier runs.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the report goes.")] = Path("reports/site"),
    expect: Annotated[
        list[str] | None, Option(metavar="NAME", help="Call this backend or --label missing if no row has it.")
    ] = None,
    charts: Annotated[int, Option(metavar="N", min=0, help="The most charts to draw.")] = 32,
) -> None:
    """Merge stored runs into one page that works offline, with Markdown, JSON, and charts as SVG, PNG and CSV."""
    from kernelmark.report import headline, site
    from kernelmark.report.compose import compose
    from kernelmark.results.text import printable

    composed = compose(sources or [RUNS], against, expect or [], charts)
    for kind, subject, text in composed.notices:
        print(printable(f"{kind}: {subject}: {text}"), file=sys.stderr)
    site.write(composed, out)
    print(printable(headline.scope(composed)))
    print("; ".join(headline.findings(composed)))
    print(f"Report: {out / 'index.html'}")
