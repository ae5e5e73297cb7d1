"""Tables in a terminal. Rich lays out the columns, and is never given less room than they need.

So no number is cut or wrapped: only a case's name wraps, between its parameters, and a table that is still too wide
goes on below.
"""

import errno
import sys
from collections.abc import Iterable, Sequence
from io import StringIO
from typing import IO

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernelmark.results.table import Column, Table
from kernelmark.results.text import printable

_STYLES = {
    **dict.fromkeys(("faster", "winner", "fixed"), "green"),
    **dict.fromkeys(("slower", "wrong", "crashed", "timeout", "error", "missing"), "red"),
    **dict.fromkeys(("unsupported", "oom", "inconclusive"), "yellow"),
}
_NAMES = ("case", "kernel", "stage", "side")  # repeated where a table goes on
_GAP = 2
_NARROWEST_CASE = 12


def _texts(column: Column) -> list[str]:
    return [printable(cell.inline) for cell in column.cells]


def _least_width(column: Column) -> int:
    texts = [printable(column.name), *_texts(column)]
    widest = max(map(cell_len, texts))
    if column.name != "case":
        return widest
    longest_word = max(cell_len(word) for text in texts for word in text.split())
    return min(widest, max(longest_word, _NARROWEST_CASE))


def _parts(columns: Sequence[Column], room: int) -> list[tuple[list[Column], int]]:
    """The columns in groups that each fit the room if they can, with the width that each group needs."""
    least = {column.name: _least_width(column) for column in columns}

    def needed(part: Sequence[Column]) -> int:
        return sum(least[column.name] + _GAP for column in part) - _GAP

    names = [column for column in columns if column.name in _NAMES] or [columns[0]]
    parts = [list(names)]
    for column in columns:
        if column in names:
            continue
        has_figures = len(parts[-1]) > len(names)
        if has_figures and needed([*parts[-1], column]) > room:
            parts.append(list(names))
        parts[-1].append(column)
    return [(part, needed(part)) for part in parts]


def _rich_table(columns: Sequence[Column]) -> rich.table.Table:
    table = rich.table.Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="")
    for column in columns:
        heading = Text.assemble((printable(column.name), "underline"))
        table.add_column(heading, justify="right" if column.numeric else "left", no_wrap=column.name != "case")
    for texts in zip(*map(_texts, columns), strict=True):
        table.add_row(*(Text(text, _STYLES.get(text.partition(",")[0], "")) for text in texts))
    return table


class _Console(Console):
    def __init__(self, file: IO[str] | None, width: int | None = None) -> None:
        super().__init__(file=file, width=width, force_jupyter=False, highlight=False, markup=False, emoji=False)

    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here means a wrong kernel."""
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


def show_in_terminal(tables: Iterable[Table], room: int | None = None, file: IO[str] | None = None) -> None:
    """The room is the terminal's width unless it is given. A file or a pipe has no limit."""
    console = _Console(file)
    if room is None:
        room = console.width if sys.stdout.isatty() else 1_000_000
    for table in tables:
        if table.title:
            console.print(printable(table.title), style="bold", soft_wrap=True)
        for number, (columns, needed) in enumerate(_parts(table.columns, room) if table.columns else []):
            if number:
                console.print()
            _Console(file, max(room, needed)).print(_rich_table(columns))
        console.print("".join(f"{printable(note)}\n" for note in [*table.notes, *table.verbatim]), soft_wrap=True)


def as_text(tables: Iterable[Table]) -> str:
    text = StringIO()
    show_in_terminal(tables, file=text)
    return text.getvalue().rstrip()
