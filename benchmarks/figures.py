"""Printing a benchmark's figures."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

from kernelmark.results.table import Table

Result = TypeVar("Result")


def publish(title: str, rows: Sequence[dict[str, str]]) -> None:
    print(Table(title, rows).as_markdown(), end="\n\n", flush=True)


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = perf_counter()
    return work(), perf_counter() - start
