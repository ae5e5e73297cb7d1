"""Sections in a terminal. Only names wrap, and only between words; a table too wide for that goes on below."""

import sys
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kernelmark.cli.document import Section
from kernelmark.results.text import printable

_STYLES = {
    **dict.fromkeys(("faster", "winner", "fixed"), "green"),
    **dict.fromkeys(("slower", "wrong", "crashed", "timeout", "error", "missing"), "red"),
    **dict.fromkeys(("unsupported", "oom", "inconclusive"), "yellow"),
}
_NAMES = ("case", "kernel", "stage", "side")  # repeated where a table goes on
_GAP, _NARROWEST_CASE = 2, 12

Column = list[str]  # the heading, then the cells


def _width(texts: Iterable[str]) -> int:
    return max(map(cell_len, texts), default=0)


def _wrapped(text: str, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split(" "):
        if lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _layouts(columns: dict[str, Column], room: int) -> Iterator[dict[str, int]]:
    """The columns of each part of a table, with their widths."""
    least = {name: _width(cells) for name, cells in columns.items()}
    if "case" in columns:
        longest_word = _width(word for cell in columns["case"] for word in cell.split())
        least["case"] = min(least["case"], max(longest_word, _NARROWEST_CASE))
    names = {name: least[name] for name in [name for name in columns if name in _NAMES] or list(columns)[:1]}
    parts = [dict(names)]
    for name in [name for name in columns if name not in names]:
        if len(parts[-1]) > len(names) and sum(parts[-1].values()) + _GAP * len(parts[-1]) + least[name] > room:
            parts.append(dict(names))
        parts[-1][name] = least[name]
    for part in parts:
        if "case" in part:
            spare = room - sum(part.values()) - _GAP * (len(part) - 1)
            part["case"] = min(part["case"] + max(spare, 0), _width(columns["case"]))
        yield part


def _table(section: Section, room: int) -> Text:
    cells, numeric = zip(section.header, *section.cells(), strict=True), section.numeric
    columns = {column[0]: list(map(printable, column)) for column in cells}
    text = Text()
    for part, widths in enumerate(_layouts(columns, room)):
        text.append("\n" * bool(part))
        for row in range(len(section.rows) + 1):
            wrapped = {name: _wrapped(columns[name][row], width) for name, width in widths.items()}
            for line in range(max(map(len, wrapped.values()))):
                for name, width in widths.items():
                    cell = "".join(wrapped[name][line : line + 1])
                    style = _STYLES.get(cell.partition(",")[0], "") if row else "underline"
                    padding = " " * (width - cell_len(cell))
                    text.append(padding * (name in numeric))
                    text.append(cell, style)
                    if name != next(reversed(widths)):
                        text.append(padding * (name not in numeric) + " " * _GAP)
                text.append("\n")
    return text


def show_in_terminal(sections: Iterable[Section]) -> None:
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    for section in sections:
        if section.title:
            console.print(printable(section.title), style="bold")
        if section.rows:
            console.print(_table(section, console.width if sys.stdout.isatty() else sys.maxsize), end="")
        console.print("".join(f"{printable(note)}\n" for note in section.notes))
