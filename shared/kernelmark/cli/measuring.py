"""The commands that run kernels."""

from typer import Exit

from kernelmark.cli.options import Format, FormatOption, StatsOption, takes_request
from kernelmark.run.request import Request


@takes_request
def run(request: Request, style: FormatOption = Format.table, stats: StatsOption = False) -> None:
    """Check kernels against a float64 oracle, time the right ones, and store the results."""
    from kernelmark.cli.document import show
    from kernelmark.cli.progress import terminal
    from kernelmark.cli.run_tables import run_sections
    from kernelmark.results.summary import printed
    from kernelmark.run.supervisor import benchmark

    with terminal() as listener:
        rows = benchmark(request, listener)
    show(style, run_sections(rows, stats), map(printed, rows))
    raise Exit(any(row.failed for row in rows))
