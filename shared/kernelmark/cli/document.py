"""What a command prints: tables, for a terminal or for a pull request."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelmark.cli.options import Format
from kernelmark.results.text import MISSING, markdown, markdown_table


@dataclass(frozen=True)
class Section:
    """A heading, a table and its notes, each of which may be empty. A column with no values is left out."""

    title: str = ""
    rows: Sequence[dict[str, str]] = ()
    notes: Sequence[str] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name, "") not in ("", MISSING) for row in self.rows)]

    @property
    def numeric(self) -> list[str]:
        return [
            name for name in self.header if all(row.get(name, "")[:1] in f"0123456789{MISSING}" for row in self.rows)
        ]

    def cells(self) -> list[list[str]]:
        header = self.header
        return [[row.get(name, "") for name in header] for row in self.rows]


def as_markdown(section: Section) -> str:
    parts = [
        section.title and f"**{markdown(section.title)}**",
        markdown_table(section.header, section.cells(), section.numeric) if section.rows else "",
        "\n".join(f"- {markdown(note)}" for note in section.notes),
    ]
    return "\n\n".join(filter(None, parts))


def show(style: Format, sections: Iterable[Section], records: Iterable[dict[str, Any]]) -> None:
    """Only the one of `sections` and `records` that the format needs is read."""
    if style is Format.json:
        print("[\n" + ",\n".join(json.dumps(record) for record in records) + "\n]")
    elif style is Format.markdown:
        print("\n\n".join(map(as_markdown, sections)))
    else:
        from kernelmark.cli.terminal_tables import show_in_terminal

        show_in_terminal(sections)
