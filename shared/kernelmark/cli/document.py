"""What a command prints: tables, for a terminal or for a pull request."""

import json
from collections.abc import Iterable
from typing import Any

from kernelmark.cli.options import Format
from kernelmark.results.table import Table


def show(style: Format, tables: Iterable[Table], records: Iterable[dict[str, Any]]) -> None:
    """Only the one of `tables` and `records` that the format needs is read."""
    if style is Format.json:
        print("[\n" + ",\n".join(json.dumps(record) for record in records) + "\n]")
    elif style is Format.markdown:
        print("\n\n".join(table.as_markdown() for table in tables))
    else:
        from kernelmark.cli.terminal_tables import show_in_terminal

        show_in_terminal(tables)
