"""Check, time, compare and tune kernels for any array operation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelmark import tune
    from kernelmark.api.comparing import check, compare
    from kernelmark.api.testing import as_tests
    from kernelmark.errors import Unsupported
    from kernelmark.operations.declaration import Input, workload
    from kernelmark.registry import Plan, kernel
    from kernelmark.results.fast_p import fast_p
    from kernelmark.run.control.benchmark import benchmark
    from kernelmark.run.request import Request
    from kernelmark.tune.search import search

__version__ = "0.1.0"
__all__ = [
    "Input",
    "Plan",
    "Request",
    "Unsupported",
    "as_tests",
    "benchmark",
    "check",
    "compare",
    "fast_p",
    "kernel",
    "search",
    "tune",
    "workload",
]

# Loaded on first use: the worker and `--help` must not pay for libraries that they never call.
_HOMES = {
    "Input": "operations.declaration",
    "Plan": "registry",
    "Request": "run.request",
    "Unsupported": "errors",
    "as_tests": "api.testing",
    "benchmark": "run.control.benchmark",
    "check": "api.comparing",
    "compare": "api.comparing",
    "fast_p": "results.fast_p",
    "kernel": "registry",
    "search": "tune.search",
    "workload": "operations.declaration",
}


def __getattr__(name: str) -> Any:
    if name == "tune":  # a subpackage that can be called
        return import_module("kernelmark.tune")
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelmark' has no attribute {name!r}")
    return getattr(import_module(f"kernelmark.{_HOMES[name]}"), name)
