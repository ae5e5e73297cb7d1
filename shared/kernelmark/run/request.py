"""What the user asked for."""

import sys
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelmark.errors import UsageError
from kernelmark.run.checkout import Checkout

if TYPE_CHECKING:
    from kernelmark.run.protocol import UserFiles

RUNS = Path("reports/runs")


def _files(path: Path) -> list[Path]:
    """A folder stands for the Python files in it."""
    if not path.is_dir():
        return [path]
    if files := sorted(path.glob("*.py")):
        return files
    raise UsageError(f"the folder {path} has no Python files")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `kernelmark run`, under the same names."""

    workloads: Sequence[str] = ()
    suite: str | None = None
    case: str | None = None
    set: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    kernels: Sequence[str] = ()
    load: Sequence[Path | str] = ()
    config: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    baseline: str | None = None

    backend: str = "auto"  # what the loaded files are for, or else numpy
    device: str = "auto"
    timer: str | None = None
    cache: str | None = None
    processes: int = 1
    timeout: float = 300.0
    max_memory: float | None = None  # GiB
    scheduler: str | None = None

    out: Path | str = RUNS
    resume: bool = False
    label: str | None = None
    save_failures: Path | str | None = None  # a folder for each wrong row's arrays

    def __post_init__(self) -> None:
        for name in ("processes", "timeout", "max_memory"):
            value = getattr(self, name)
            if value is not None and not 0 < value < inf:
                raise UsageError(f"--{name.replace('_', '-')} must be finite and above 0, not {value}")
        if self.save_failures is not None and self.scheduler:
            raise UsageError(
                "--save-failures needs a local worker; repeat the failed row's command without --scheduler"
            )
        lists = {"workloads": self.workloads, "kernels": self.kernels, "load": self.load, **self.set, **self.config}
        for name, values in lists.items():
            if isinstance(values, str) or not isinstance(values, Sequence):
                raise UsageError(f"{name} takes a list, such as [{values!r}]")
        if self.backend == "auto":
            object.__setattr__(self, "backend", self._backend_of_the_files())

    def _backend_of_the_files(self) -> str:
        from kernelmark.run.backend_choice import choose_backend

        try:
            sources = self._read_sources()
        except UsageError:  # a file may be written only later, and is named when the request runs
            sources = {}
        return choose_backend(sources)

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each kernel file, read once."""
        return self._read_sources()

    def _read_sources(self) -> dict[str, str]:
        sources = {}
        for path in (file for given in self.load for file in _files(Path(given))):
            try:
                with tokenize.open(path) as file:
                    sources[str(path.resolve())] = file.read()
            except (OSError, SyntaxError, UnicodeError) as error:
                raise UsageError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from error
        return sources


@dataclass(frozen=True)
class Interpreter:
    """Where a worker runs, and on what."""

    python: str = field(default_factory=lambda: sys.executable)
    environment: Mapping[str, str] = field(default_factory=dict)
    files: "UserFiles | None" = None  # in place of the request's own
    checkout: Checkout | None = None  # under `ab --before-ref`
