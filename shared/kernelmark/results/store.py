"""A run on disk. While it goes on it is a folder, with a file for each finished case; then it becomes one file."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelmark.errors import OutputError, UsageError, cant_write
from kernelmark.results.parquet import read_code, read_rows, write_rows
from kernelmark.results.row import IDENTITY, Row


def result_files(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    return sorted(file for file in path.rglob("*.parquet") if file.is_file()) if path.is_dir() else [path]


def unique(rows: Iterable[Row]) -> list[Row]:
    return list({json.dumps([getattr(row, name) for name in IDENTITY]): row for row in rows}.values())


def latest_run(folder: Path, fingerprint: str) -> str | None:
    return max((path.stem for path in folder.glob(f"[0-9]*-{fingerprint}-*")), default=None)


def _files_of_run(folder: Path, run_id: str) -> list[Path]:
    """Oldest first: a finished run that was then resumed has both a whole file and parts."""
    return [*filter(Path.exists, [folder / f"{run_id}.parquet"]), *sorted((folder / run_id).glob("[0-9]*.parquet"))]


def code_of_run(folder: Path, run_id: str) -> Any:
    """The record of its code that a run stored last, if it stored any."""
    return next(filter(None, map(read_code, reversed(_files_of_run(folder, run_id)))), None)


class Journal:
    """The rows of one run. With no folder it only remembers them."""

    def __init__(self, folder: Path | None, fingerprint: str, resumed: str | None, code: Callable[[], Any]) -> None:
        """`resumed` is the run to go on with, if any. `code` gives the record of the code that has run so far."""
        self.code, self._stored_code = code, None
        self.started = datetime.now(UTC)
        self.run_id = (
            f"{self.started:%Y%m%d-%H%M%S.%f}"[:-3].replace(".", "") + f"-{fingerprint}-{secrets.token_hex(2)}"
        )
        self.rows: list[Row] = []
        self.path: Path | None = None
        if folder is None:
            return
        self.run_id = resumed or self.run_id
        self.path, self._parts = folder / f"{self.run_id}.parquet", folder / self.run_id
        try:
            self._parts.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._parts / "lock", os.O_CREAT | os.O_WRONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise UsageError(f"the run {self.run_id} is still going on in another process") from None
        except OSError as error:
            raise cant_write(folder, error) from error
        files = _files_of_run(folder, self.run_id)
        self.rows = unique(row for file in files for row in read_rows(file))
        self.started = self.rows[0].started if self.rows else self.started

    def _write(self, path: Path, rows: Sequence[Row], code: Any) -> None:
        try:
            write_rows(path, rows, code)
        except OSError as error:
            kept = f"{len(self.rows)} rows are stored, and --resume goes on"
            raise OutputError(f"can't write to {path.parent}: {error.strerror or error}; {kept}") from error

    def add(self, rows: Sequence[Row]) -> None:
        if self.path and rows:
            code = self.code()
            self._write(self._parts / f"{len(self.rows):07}.parquet", rows, None if code == self._stored_code else code)
            self._stored_code = code
        self.rows += rows

    def finish(self) -> None:
        """The whole file appears before its parts go, and readers count a row once, so a kill here loses nothing."""
        if self.path:
            if self.rows:
                self._write(self.path, self.rows, self.code())
            shutil.rmtree(self._parts)

    def close(self) -> None:
        """A run that didn't finish stays a folder, by which a report knows it."""
        if self.path:
            if not self.rows:
                shutil.rmtree(self._parts, ignore_errors=True)
            os.close(self._lock)
