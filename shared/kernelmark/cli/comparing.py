"""The commands that judge a change, and the one that prints stored results."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from kernelmark.cli.options import Format, FormatOption, StatsOption, split_assignment, takes_request
from kernelmark.errors import UsageError
from kernelmark.run.request import Interpreter, Request

if TYPE_CHECKING:
    from kernelmark.results.compare import Change

Threshold = Annotated[float | None, Option(metavar="PERCENT", help="The smallest change that counts.")]
Gate = Annotated[bool, Option("--fail-on-slower", help="Exit with 1 if a case is slower, missing or newly wrong.")]
Python = Annotated[str | None, Option(metavar="PYTHON", help="This side's interpreter. Default: Kernelmark's own.")]
Variables = Annotated[list[str] | None, Option(metavar="K=V", help="An environment variable for this side.")]


def _fraction(percent: float | None) -> float | None:
    if percent is not None and not 0 < percent < 1000:
        raise UsageError(f"--threshold is a percentage above 0, not {percent:g}")
    return percent and percent / 100


def _finish(changes: list["Change"], style: Format, stats: bool, gate: bool, failed: bool = False) -> None:
    from kernelmark.cli.change_tables import change_record, change_sections
    from kernelmark.cli.document import show

    show(style, change_sections(changes, stats), map(change_record, changes))
    a_kernel_fails = any(change.after and change.after.failed for change in changes)
    raise Exit(failed or a_kernel_fails or (gate and any(change.fails_gate for change in changes)))


@takes_request
def ab(
    request: Request,
    before_ref: Annotated[
        str | None, Option(metavar="REF", help="Compare the working tree with this git revision.")
    ] = None,
    share: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Give the revision the working tree's file or folder.")
    ] = None,
    before: Python = None,
    after: Python = None,
    before_env: Variables = None,
    after_env: Variables = None,
    threshold: Threshold = None,
    fail_on_slower: Gate = False,
    style: FormatOption = Format.table,
    stats: StatsOption = False,
) -> None:
    """Time the same kernels in two git revisions, interpreters or environments, and judge the change."""
    from kernelmark.cli.progress import terminal
    from kernelmark.measure.statistics import THRESHOLD
    from kernelmark.results.compare import compare
    from kernelmark.run.control.ab import ab

    if before_ref is None and not (before or after or before_env or after_env):
        raise UsageError("ab needs two sides: give --before-ref, --before and --after, or --before-env and --after-env")
    old, new = (
        Interpreter(python or sys.executable, dict(split_assignment(option, text) for text in variables or []))
        for python, option, variables in ((before, "--before-env", before_env), (after, "--after-env", after_env))
    )
    fraction = _fraction(threshold) or THRESHOLD
    with terminal() as listener:
        rows = ab(request, old, new, fraction, listener, before_ref=before_ref, share=share or [])
    _finish(compare(rows, rows, fraction), style, stats, fail_on_slower, listener.failed)


def compare(
    before: Annotated[Path, Argument(help="A result file or folder, Kernelmark's or pytest-benchmark's.")],
    after: Annotated[Path, Argument(help="The same, after the change.")],
    threshold: Threshold = None,
    fail_on_slower: Gate = False,
    style: FormatOption = Format.table,
    stats: StatsOption = False,
) -> None:
    """Judge a change from two sets of stored results."""
    from kernelmark.results.compare import compare
    from kernelmark.results.read import read_results

    changes = compare(read_results(before), read_results(after), _fraction(threshold))
    pairs = [change for change in changes if change.before and change.after]
    if not changes:
        raise UsageError(f"{before} and {after} hold only unfinished tuning trials")
    if pairs and all(change.verdict == "refused" for change in pairs):
        raise UsageError(f"can't compare {before} with {after}: {pairs[0].reason}")
    _finish(changes, style, stats, fail_on_slower)


def show(
    results: Annotated[Path, Argument(help="A result file or folder.")],
    style: FormatOption = Format.table,
    stats: StatsOption = False,
) -> None:
    """Print stored results again, in any format."""
    from kernelmark.cli.document import show
    from kernelmark.cli.run_tables import run_sections
    from kernelmark.results.read import read_results
    from kernelmark.results.summary import printed

    rows = read_results(results)
    show(style, run_sections(rows, stats), map(printed, rows))
