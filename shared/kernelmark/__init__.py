"""Check, time, compare and tune attention and matrix kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelmark import tune
    from kernelmark.errors import Unsupported
    from kernelmark.registry import Plan, kernel
    from kernelmark.run.control.benchmark import benchmark
    from kernelmark.run.request import Request
    from kernelmark.tune.search import search

__version__ = "0.1.0"
__all__ = ["Plan", "Request", "Unsupported", "benchmark", "kernel", "search", "tune"]

# Loaded on first use: the worker and `--help` must not pay for libraries that they never call.
_HOMES = {
    "Plan": "registry",
    "Request": "run.request",
    "Unsupported": "errors",
    "benchmark": "run.control.benchmark",
    "kernel": "registry",
    "search": "tune.search",
}


def __getattr__(name: str) -> Any:
    if name == "tune":  # a subpackage that can be called
        return import_module("kernelmark.tune")
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelmark' has no attribute {name!r}")
    return getattr(import_module(f"kernelmark.{_HOMES[name]}"), name)
