"""Write the chosen configurations, and the rule that picks among them, as a Python file with no dependencies."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from kernelmark.errors import UsageError
from kernelmark.registry import Config
from kernelmark.results.files import write_atomically
from kernelmark.results.row import Row
from kernelmark.workloads import Case
from kernelmark.workloads.shapes import Shape, frozen, shape_of, squared_distance

_SIGNATURE = b"`kernelmark tune --export` wrote this file"


@dataclass(frozen=True)
class Choice:
    config: Config
    rule: str  # a Python expression over `shape`, true only where the configuration is legal
    slowdowns: list[float | None]  # on each measured case, its time over the best one's
    spare: bool  # whether it was added for unmeasured shapes on which the others are illegal


@dataclass(frozen=True, kw_only=True)
class Selection:
    subject: Row  # names the kernel and the device
    cases: Sequence[Case]
    choices: Sequence[Choice]
    best_single: Config
    best_single_slowdowns: list[float | None]


def require_writable(path: Path) -> None:
    """Say so before the tuning, and not after. Only an earlier export is ever replaced."""
    if path.suffix != ".py":
        raise UsageError(f"--export takes a file whose name ends in .py, not {path}")
    try:
        if path.exists() and _SIGNATURE not in path.read_bytes():
            raise UsageError(f"{path} exists, and is not an earlier export; give --export another name")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"can't write to {path.parent}")


def write(selection: Selection, path: Path) -> None:
    template = Template(files(__package__).joinpath("exported.py.txt").read_text())
    functions = f"{inspect.getsource(frozen)}\n\n{inspect.getsource(squared_distance)}"
    write_atomically(path, template.substitute(tables=_tables(selection), functions=functions.rstrip()).encode())


def _tables(selection: Selection) -> str:
    """Whatever the user named goes in through `repr`, and so stays text."""
    row, shapes = selection.subject, [shape_of(case.params) for case in selection.cases]
    names = list(dict.fromkeys(name for shape in shapes for name in shape))
    sizes = [name for name in names if all(type(shape.get(name)) is int for shape in shapes)]
    defaults = _defaults(names, shapes)
    tuned_for = {"workload": row.workload, "kernel": row.kernel, "backend": row.backend, "device": row.device}

    lines = [
        f"TUNED_FOR = {tuned_for!r}",
        f"REQUIRED = {[name for name in names if name not in defaults]!r}",
        f"DEFAULTS = {defaults!r}",
        f"SIZES = {sizes!r}",
        "",
        "# The best configuration if there can be only one. Unlike pick(), it doesn't know where it is legal.",
        f"BEST_SINGLE = {selection.best_single!r}",
        "",
        "# Each configuration, with the shapes on which the kernel allows it.",
        "CONFIGS = [",
    ]
    for choice in selection.choices:
        rule = _without_none_tests(choice.rule, sizes)
        lines.append(f"    {{'config': {choice.config!r}, 'legal': lambda shape: {rule}}},")
    lines += ["]", "", "# Each measured shape, with each configuration's time there over the best one's.", "SHAPES = ["]
    for place, shape in enumerate(shapes):
        own = {name: value for name, value in shape.items() if name not in defaults or value != defaults[name]}
        slowdowns = [choice.slowdowns[place] for choice in selection.choices]
        lines.append(f"    ({own!r}, {[slowdown and round(slowdown, 4) for slowdown in slowdowns]!r}),")
    return "\n".join([*lines, "]"])


def _defaults(names: Sequence[str], shapes: Sequence[Shape]) -> Shape:
    """A parameter may be left out if all the shapes agree on it, or if it applies to only some of them."""
    defaults: Shape = {}
    for name in names:
        if any(name not in shape for shape in shapes):
            defaults[name] = None
        elif all(shape[name] == shapes[0][name] for shape in shapes):
            defaults[name] = shapes[0][name]
    return defaults


def _without_none_tests(rule: str, sizes: Sequence[str]) -> str:
    """`pick` has already made sure that these are whole numbers."""
    for name in sizes:
        rule = rule.replace(f"shape[{name!r}] is not None and ", "")
    return rule
