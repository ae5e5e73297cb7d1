"""Notes and a progress bar, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from kernelmark.cli.endings import tell
from kernelmark.results.text import printable
from kernelmark.run.record.listener import Listener

_QUIET_S = 15  # in a log, a step gets a line only after so long without one


class Terminal(Listener):
    def __init__(self) -> None:
        self.failed = False
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        doing = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        # Redrawn only between measurements: a thread that draws would compete with the kernel being timed.
        self.bar = Progress(
            *(BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), doing),
            console=self.console,
            auto_refresh=False,
            transient=True,
            expand=True,
        )
        self.task = self.bar.add_task("")
        self._doing, self._logged_at = "", monotonic()

    def note(self, text: str) -> None:
        if self.console.is_terminal:
            self.console.print(printable(text))  # above the bar
        else:
            tell(text)

    def failure(self, text: str) -> None:
        self.failed = True
        self.note(text)

    def progress(self, done: int, total: int, doing: str) -> None:
        self._doing, self._logged_at = doing, monotonic()
        if self.console.is_terminal:
            self.bar.start()
            self.bar.update(self.task, completed=done, total=total, description=printable(doing), refresh=True)
        else:
            self.note(f"[{done + 1}/{total}] {doing}")

    def step(self, text: str) -> None:
        if self.console.is_terminal:  # the step comes first, since a long name is cut off
            self.bar.update(self.task, description=printable(f"{text}: {self._doing}"), refresh=True)
        elif monotonic() - self._logged_at >= _QUIET_S:
            self._logged_at = monotonic()
            self.note(f"  {text}")


@contextmanager
def terminal(resumable: bool = True) -> Iterator[Terminal]:
    listener = Terminal()
    try:
        yield listener
    except KeyboardInterrupt:
        if resumable:
            listener.note("Interrupted. What was finished is on disk; repeat the command with --resume to go on.")
        raise
    finally:
        if listener.console.is_terminal:
            listener.bar.stop()
