"""Read KernelBench's files without running them: which are problems, which are solutions, and what their sizes are.

A solution is often written by a model, and may not even parse. It must cost its own row and nothing else.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Size = int | list[int]

_NUMBERED = re.compile(r"(?:level_?(\d+)_)?problem_?(\d+)")  # as in level_1_problem_19_sample_0_kernel.py
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.operator, ast.unaryop, ast.expr_context)


def _defines(source: str, name: str) -> bool:
    return re.search(rf"^(class {name}\b|def {name}\b|{name} *=)", source, re.MULTILINE) is not None


def is_solution(path: str, source: str) -> bool:
    return _defines(source, "ModelNew") or bool(_NUMBERED.search(Path(path).stem) and not is_problem(source))


def is_problem(source: str) -> bool:
    return all(_defines(source, name) for name in ("Model", "get_inputs", "get_init_inputs"))


def problem_for(solution: str, problems: Sequence[str]) -> str | None:
    """Among the problems' paths, the one that a solution's name points to, or else the only one."""
    stem = Path(solution).stem
    if numbered := _NUMBERED.search(stem):
        level, number = numbered.groups()
        found = [path for path in problems if Path(path).stem.partition("_")[0] == number]
        found = [path for path in found if _level(path) in (None, level or _level(path))]
    else:
        found = [path for path in problems if re.search(rf"(^|_){re.escape(Path(path).stem)}(_|$)", stem)]
    if found:
        return max(found, key=lambda path: len(Path(path).stem))
    only_an_unnumbered_one = len(problems) == 1 and not (numbered and Path(problems[0]).stem[0].isdecimal())
    return problems[0] if only_an_unnumbered_one else None


def _level(problem: str) -> str | None:
    found = re.fullmatch(r"level_?(\d+)", Path(problem).parent.name)
    return found[1] if found else None


def _is_size(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(type(item) is int for item in value)
    return type(value) is int


def _literal_assignments(statement: ast.stmt) -> dict[str, Any]:
    """What a statement assigns, if it uses only numbers. One that uses other names is no parameter."""
    if not isinstance(statement, ast.Assign) or not all(isinstance(n, _ARITHMETIC) for n in ast.walk(statement.value)):
        return {}
    names: dict[str, Any] = {}
    try:
        exec(compile(ast.Module([statement], []), "", "exec"), {}, names)
    except (NameError, ArithmeticError, TypeError, ValueError):  # such as an assignment to an attribute
        return {}
    return names


def sizes(tree: ast.Module) -> dict[str, Size]:
    """A file's top-level integers, and tuples and lists of them."""
    found = {name: value for statement in tree.body for name, value in _literal_assignments(statement).items()}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in found.items() if _is_size(v)}


def with_sizes(tree: ast.Module, chosen: Mapping[str, Any]) -> ast.Module:
    """The same file with other sizes. Each is set just after its own assignment, so that what is derived follows."""
    body: list[ast.stmt] = []
    for statement in tree.body:
        body.append(statement)
        assigned = _literal_assignments(statement)
        for name in assigned.keys() & chosen.keys():
            value = list(chosen[name]) if isinstance(assigned[name], list) else chosen[name]
            override = ast.parse(f"{name} = {value!r}").body[0]
            body.append(ast.increment_lineno(override, statement.lineno - 1))
    return ast.Module(body, [])
