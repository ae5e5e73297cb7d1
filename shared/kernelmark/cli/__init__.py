"""The command line: it parses arguments and prints. Commands import what they need, so that `--help` is instant."""

import signal
import sys
from io import TextIOWrapper

import typer

from kernelmark.cli import comparing, inspecting, measuring, reporting
from kernelmark.cli.endings import ending_plainly

app = typer.Typer(
    help="Check, time, compare and tune kernels for any array operation.",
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
    app.command()(ending_plainly(command))
app.command("list")(ending_plainly(inspecting.list_all))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as a cancelled CI job sends
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="kernelmark")
