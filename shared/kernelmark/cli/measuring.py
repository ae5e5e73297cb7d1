"""The commands that run kernels."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from kernelmark.cli.options import Format, FormatOption, StatsOption, takes_request
from kernelmark.errors import UsageError
from kernelmark.run.request import Request


def _loads_a_folder_of_solutions(request: Request) -> bool:
    from kernelmark.operations.kernelbench_files import is_solution

    folders = {Path(given).resolve() for given in request.load}
    return any(Path(path).parent in folders and is_solution(path, source) for path, source in request.sources.items())


@takes_request
def run(
    request: Request,
    foreground: Annotated[bool, Option("--foreground", help="Check in this process, for a debugger.")] = False,
    style: FormatOption = Format.table,
    stats: StatsOption = False,
) -> None:
    """Check kernels against a float64 oracle, time the right ones, and store the results."""
    from kernelmark.cli.document import show
    from kernelmark.cli.progress import terminal
    from kernelmark.cli.run_tables import run_sections
    from kernelmark.results.fast_p import fast_p_table
    from kernelmark.results.summary import printed
    from kernelmark.run.control.benchmark import benchmark, default_cases_left_out
    from kernelmark.run.control.foreground import run_in_foreground

    with terminal(resumable=not foreground) as listener:
        rows = run_in_foreground(request, listener) if foreground else benchmark(request, listener)
        for case in default_cases_left_out(request, rows):
            listener.failure(f"No kernel fitted in memory on {case}, which is one of the default cases.")
    summary = [fast_p_table(rows)] if _loads_a_folder_of_solutions(request) else []
    show(style, chain(run_sections(rows, stats), summary), map(printed, rows))
    raise Exit(listener.failed or any(row.failed for row in rows))


@takes_request
def tune(
    request: Request,
    budget: Annotated[int | None, Option(metavar="TRIALS", help="For each case. Default: while they pay.")] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Try every legal configuration.")] = False,
    time_limit: Annotated[float | None, Option(metavar="S", help="Then stop searching, and hold the final.")] = None,
    export: Annotated[Path | None, Option(metavar="FILE.py", help="Write a file that picks for any shape.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count and list the configurations.")] = False,
    style: FormatOption = Format.table,
    stats: StatsOption = False,
) -> None:
    """Find a kernel's fastest right configuration, and save it for later runs."""
    from kernelmark.cli.document import show
    from kernelmark.cli.progress import terminal
    from kernelmark.cli.tune_tables import space_records, space_sections, tune_sections
    from kernelmark.results.summary import printed
    from kernelmark.tune import space, tuner

    if dry_run and export:
        raise UsageError("--dry-run times nothing, so it has nothing to --export")
    if dry_run:
        spaces = space.dry_run(request)
        show(style, space_sections(spaces), space_records(spaces))
        return
    try:
        with terminal() as listener:
            tuning = tuner.tune(request, budget, time_limit, listener, exhaustive=exhaustive, export=export)
    except tuner.NotSaved as error:
        show(style, tune_sections(error.tuning, stats), map(printed, error.tuning.rows))
        raise
    rows = tuning.rows
    show(style, tune_sections(tuning, stats), map(printed, rows))
    won = {(row.workload, row.case) for row in rows if "winner" in row.flags}
    raise Exit(listener.failed or any((row.workload, row.case) not in won for row in rows))
