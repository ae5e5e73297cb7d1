"""A table as people read it. The terminal, Markdown and the report's page all show this one model.

Every string here is plain text, and each output format escapes it for itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import NamedTuple

from kernelmark.results.text import MISSING, fenced, markdown, printable


class Cell(NamedTuple):
    text: str
    note: str = ""  # in smaller print
    style: str = ""  # number, code, prose, good, case, place, bad, warn, idle or quiet

    @property
    def inline(self) -> str:
        """The text with its note, for formats that have no smaller print."""
        if not (self.text and self.note):
            return self.text
        return f"{self.text}, {self.note}" if self.style in ("case", "place") else f"{self.text} ({self.note})"


class Column(NamedTuple):
    name: str
    cells: list[Cell]
    numeric: bool  # numbers are aligned to the right


@dataclass(frozen=True)
class Table:
    """A heading, rows and notes, each of which may be empty. A row maps its columns' names to cells or bare text."""

    title: str = ""
    rows: Sequence[Mapping[str, Cell | str]] = ()
    notes: Sequence[str] = ()
    verbatim: Sequence[str] = ()  # lines that keep their spacing, below the notes

    @cached_property
    def columns(self) -> list[Column]:
        """A column with no values is left out."""
        columns = []
        for name in dict.fromkeys(name for row in self.rows for name in row):
            values = [row.get(name, "") for row in self.rows]
            cells = [Cell(value) if isinstance(value, str) else value for value in values]
            if any(cell.text not in ("", MISSING) for cell in cells):
                columns.append(Column(name, cells, _holds_numbers(values)))
        return columns

    def lines(self) -> list[tuple[Cell, ...]]:
        """Each row's cells, in the order of `columns`."""
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def as_markdown(self) -> str:
        blocks = []
        if self.title:
            blocks.append(f"**{markdown(self.title)}**")
        if self.columns:
            header = [markdown(column.name) for column in self.columns]
            rule = ["--:" if column.numeric else "---" for column in self.columns]
            body = [[markdown(cell.inline) for cell in line] for line in self.lines()]
            blocks.append("\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *body]))
        if self.notes:
            blocks.append("\n".join(f"- {markdown(note)}" for note in self.notes))
        if self.verbatim:
            blocks.append(fenced(self.verbatim))
        return "\n\n".join(blocks)

    def as_html(self) -> str:
        """Unstyled, for a notebook to style."""

        def element(tag: str, text: str, numeric: bool = False) -> str:
            side = "right" if numeric else "left"
            # Jupyter would read the text between two dollar signs as mathematics.
            attributes = f'class="tex2jax_ignore mathjax_ignore" style="text-align: {side}"'
            return f"<{tag} {attributes}>{escape(printable(text))}</{tag}>"

        blocks = [element("p", self.title)] if self.title else []
        if self.columns:
            lines = [[element("th", column.name, column.numeric) for column in self.columns]]
            for line in self.lines():
                cells = zip(line, self.columns, strict=True)
                lines.append([element("td", cell.inline, column.numeric) for cell, column in cells])
            blocks.append(f"<table>{''.join(_table_row(line) for line in lines)}</table>")
        blocks += [element("p", note) for note in self.notes]
        if self.verbatim:
            blocks.append(f"<pre>{'<br>'.join(escape(printable(line)) for line in self.verbatim)}</pre>")
        return "\n".join(blocks)


def _table_row(cells: Sequence[str]) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def _holds_numbers(values: Sequence[Cell | str]) -> bool:
    """A cell says so by its style. Bare text is taken for numbers if all of it starts with a digit."""
    if cells := [value for value in values if isinstance(value, Cell)]:
        return any(cell.text and cell.style in ("number", "quiet") for cell in cells)
    return all(str(value)[:1] in f"0123456789{MISSING}" for value in values)
