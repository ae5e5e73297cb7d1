"""From workload names, a suite, `--set` and `--case` to the list of cases."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from kernelmark.errors import UsageError, unknown
from kernelmark.run.plan.suite_file import Grid, read_suite
from kernelmark.run.request import Request
from kernelmark.workloads import Case
from kernelmark.workloads.described import DescribedCase
from kernelmark.workloads.parameters import ALIASES

MAX_CASES = 100_000
CONFORMANCE_SUITES = frozenset({"conformance", "conformance-backward"})
PARITY_SUITES = CONFORMANCE_SUITES | {"sparse-parity"}

Workloads = Mapping[str, type[Case]]


@dataclass(frozen=True)
class Task:
    case: Case
    suite: str | None = None
    check_only: bool = False

    @property
    def key(self) -> tuple[str, str]:
        """A row's `workload` and `case`."""
        return self.case.workload, self.case.name

    @property
    def timed(self) -> bool:
        return not self.check_only and self.suite not in PARITY_SUITES


def suite_names(workloads: Workloads) -> list[str]:
    return list(dict.fromkeys(name for workload in workloads.values() for name in workload.suites))


def combinations(grid: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    if (count := prod(map(len, grid.values()))) > MAX_CASES:
        raise UsageError(f"these values make {count:,} combinations, and the limit is {MAX_CASES:,}")
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _names(workload: type[Case]) -> list[str]:
    return [field.name for field in workload.parameters()]


def _was_asked_for(request: Request, workload: type[Case]) -> bool:
    """By its name, or by loading it."""
    return bool(request.workloads) or issubclass(workload, DescribedCase)


def _fits(request: Request, workload: type[Case]) -> bool:
    """Whether `--set` alone makes cases of it."""
    return _was_asked_for(request, workload) or set(request.set) <= set(_names(workload))


def _default_grid(workload: type[Case]) -> Grid:
    return workload.info.grid if issubclass(workload, DescribedCase) else {}


def _named_suite(suite: str, workloads: Workloads) -> list[tuple[str, Grid, str | None]]:
    return [
        (name, {key: [value] for key, value in params.items()}, suite)
        for name, workload in workloads.items()
        for params in workload.suites.get(suite, ())
    ]


def _tasks(grids: Sequence[tuple[str, Grid, str | None]], request: Request, workloads: Workloads) -> list[Task]:
    """Each grid comes with its workload and its suite. The cases are counted before any is made."""
    chosen = []
    for name, grid, suite in grids:
        if workload := workloads.get(name):
            overrides = {key: values for key, values in request.set.items() if key in _names(workload)}
            chosen.append((workload, {**grid, **overrides}, suite))
    if (count := sum(prod(map(len, grid.values())) for _, grid, _ in chosen)) > MAX_CASES:
        raise UsageError(f"this request makes {count:,} cases, and the limit is {MAX_CASES:,}")
    return [Task(workload.create(params), suite) for workload, grid, suite in chosen for params in combinations(grid)]


def _from_file(path: Path, request: Request, known: Workloads, wanted: Workloads) -> list[Task]:
    try:
        return _tasks([(name, grid, path.name) for name, grid in read_suite(path, known)], request, wanted)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def select(request: Request, known: Workloads, runnable: Collection[str], defaults: Sequence[str]) -> list[Task]:
    """`runnable` holds the workloads to take when none is named, and `defaults` the suites."""
    for name in request.workloads:
        if name not in known:
            raise unknown("workload", name, known)
    wanted = {name: known[name] for name in request.workloads or known if request.workloads or name in runnable}
    parameters = [name for workload in wanted.values() for name in _names(workload)]
    for key in request.set:
        if key not in parameters:
            raise unknown("parameter", key, parameters)

    if request.suite in suite_names(known):
        tasks = _tasks(_named_suite(request.suite, wanted), request, wanted)
    elif request.suite and (request.suite.lower().endswith(".toml") or Path(request.suite).is_file()):
        tasks = _from_file(Path(request.suite), request, known, wanted)
    elif request.suite:
        raise unknown("suite", request.suite, suite_names(known))
    elif request.set:
        fitting = [name for name, workload in wanted.items() if _fits(request, workload)]
        tasks = _tasks([(name, _default_grid(wanted[name]), None) for name in fitting], request, wanted)
    else:
        grids = [grid for suite in defaults for grid in _named_suite(suite, wanted)]
        covered = {name for name, _, _ in grids}
        rest = {name: workload for name, workload in wanted.items() if name not in covered}
        if grids:
            rest = {name: workload for name, workload in rest.items() if _was_asked_for(request, workload)}
        tasks = _tasks(grids + _named_suite("quick", rest), request, wanted)

    if not tasks:
        source = f"the suite {request.suite} has" if request.suite else f"{', '.join(request.set)} together make"
        raise UsageError(f"{source} no case of {', '.join(wanted)}")
    for key in request.set:
        if not any(task.case.uses(key) for task in tasks):
            when = [f.metadata["when"] for w in wanted.values() for f in w.parameters() if f.name == key]
            need = f"it applies only with {'='.join(when[0])}" if when[0] else "none of these cases has it"
            raise UsageError(f"--set {key} changes nothing: {need}")
    return _matching(list({task.case: task for task in tasks}.values()), request.case)


def _matching(tasks: list[Task], pattern: str | None) -> list[Task]:
    if pattern is None:
        return tasks
    spellings = ALIASES | {"True": "true", "False": "false"}
    spelt_out = re.sub(r"(?<==)\w+(?=,|$)", lambda value: spellings.get(value[0], value[0]), pattern)
    found = [task for task in tasks if fnmatchcase(f",{task.case.name},", f"*,{spelt_out},*")]
    if not found:
        raise UsageError(f"--case {pattern!r} matches no case; their names are like {tasks[0].case.name!r}")
    return found
