"""The command line: it parses arguments and prints. Commands import what they need, so that `--help` is instant."""

import signal
import sys
from io import TextIOWrapper

import typer

from kernelmark.cli import comparing, inspecting, measuring, reporting
from kernelmark.errors import UsageError

app = typer.Typer(
    help="Check, time, compare and tune attention and matrix kernels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    measuring.run,
    comparing.ab,
    comparing.compare,
    measuring.tune,
    reporting.report,
    comparing.show,
    inspecting.doctor,
):
    app.command()(command)
app.command("list")(inspecting.list_all)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a cancelled CI job sends
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kernelmark")
    except UsageError as error:
        from kernelmark.results.text import printable

        print(f"kernelmark: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
