"""A user's own suite: a TOML file with a table for each group of cases, named after its workload."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelmark.errors import UsageError, unknown
from kernelmark.workloads import Case

Grid = dict[str, list[Any]]  # each parameter's values; the cases are their product


def _values(name: str, value: Any) -> list[Any]:
    if value == []:
        raise UsageError(f"{name} has no values")
    one_list = name == "kv_lens" and isinstance(value, list) and all(isinstance(item, int) for item in value)
    return value if isinstance(value, list) and not one_list else [value]


def read_suite(path: Path, workloads: Mapping[str, type[Case]]) -> list[tuple[str, Grid]]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(getattr(error, "strerror", None) or str(error)) from error
    grids = []
    for workload, entry in document.items():
        for table in entry if isinstance(entry, list) and entry else [entry]:
            if not isinstance(table, dict):
                raise UsageError(f"{workload!r} must stand under a workload's heading, such as [[gram]]")
            if workload not in workloads:
                raise unknown("workload", workload, workloads)
            grids.append((workload, {name: _values(name, value) for name, value in table.items()}))
    if not grids:
        raise UsageError("it has no cases; start each group with a workload's heading, such as [[gram]]")
    return grids
