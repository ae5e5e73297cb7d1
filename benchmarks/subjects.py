"""Kernels whose true ratio is known, because they repeat the same small product a known number of times."""

import os
from collections.abc import Callable
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np

import kernelmark

Function = Callable[[Any], Any]
PARAMS = {"rows": [32], "cols": [32]}


def calibrate() -> None:
    """Choose the repeats that take 0.3 ms, for this process and its children."""
    x = np.ones((32, 32), np.float32)
    seconds = min(repeat(lambda: x @ x.T, number=1000, repeat=20)) / 1000
    os.environ["REPEATS"] = str(20 * max(1, round(0.3e-3 / seconds / 20)))


def working(percent: int) -> Function:
    repeats = range(int(os.environ["REPEATS"]) * percent // 100)

    def run(x: Any) -> Any:
        for _ in repeats:
            out = x @ x.T
        return out

    return run


@kernelmark.kernel("gram")
def reference(case: object) -> Function:
    return working(int(os.environ.get("PERCENT", "100")))


@kernelmark.kernel("gram")
def identical(case: object) -> Function:
    return working(100)


@kernelmark.kernel("gram")
def slower(case: object) -> Function:
    return working(105)


@kernelmark.kernel("gram")
def slow_start(case: object) -> Function:
    """Three times slower for the first 150 ms of its own running time."""
    steady, slow, spent = working(100), working(300), 0.0

    def run(x: Any) -> Any:
        nonlocal spent
        start = perf_counter()
        out = (slow if spent < 0.15 else steady)(x)
        spent += perf_counter() - start
        return out

    return run
