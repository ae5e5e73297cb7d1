"""Rows that show as a table when they are printed, and in a notebook."""

from kernelmark.results.row import Row
from kernelmark.results.table import Table


class Rows(list[Row]):
    def _tables(self) -> list[Table]:
        from kernelmark.cli.run_tables import run_sections

        return list(run_sections(self, stats=False))

    def __repr__(self) -> str:
        from kernelmark.cli.terminal_tables import as_text

        return as_text(self._tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.as_html() for table in self._tables())
