"""The backend of a request that names none. The user's files are read for it, and not run."""

import ast
import sys
from collections.abc import Mapping
from contextlib import suppress

from kernelmark.backend import ecosystems
from kernelmark.errors import UsageError
from kernelmark.operations import kernelbench_files
from kernelmark.registry import FRAMEWORKS

# Both torch backends run on a CPU.
USUAL_TORCH_BACKEND = "torch-mps" if sys.platform == "darwin" else "torch-cuda"


def _named_in(source: str, decorator: str) -> set[str]:
    """The backends that a file's calls of this decorator name, where they are written out."""
    found = set()
    with suppress(SyntaxError, ValueError):  # the worker reports it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == decorator:
                given = next((word.value for word in node.keywords if word.arg == "backend"), ast.Constant("numpy"))
                if isinstance(given, ast.Constant):
                    found.add(str(given.value))
    return found


def _wanted(sources: Mapping[str, str]) -> set[str]:
    """Kernels settle it before workloads do, since a NumPy reference serves every backend."""
    for path, source in sources.items():
        if kernelbench_files.is_problem(source) or kernelbench_files.is_solution(path, source):
            return {"torch"}
    for decorator in ("kernel", "workload"):
        if named := {backend for source in sources.values() for backend in _named_in(source, decorator)}:
            return named
    return set()


def choose_backend(sources: Mapping[str, str]) -> str:
    wanted = _wanted(sources)
    if not wanted or "numpy" in wanted:
        return "numpy"
    backends = sorted({backend for name in wanted for backend in FRAMEWORKS.get(name, [name])})
    installed = [backend for backend in backends if backend in ecosystems()]
    choices = installed or backends  # asking for one that is missing says how to get it
    if choices == sorted(FRAMEWORKS["torch"]):
        return USUAL_TORCH_BACKEND
    if len(choices) > 1:
        raise UsageError(f"the files have kernels for {' and '.join(choices)}; choose one with --backend")
    return choices[0]
