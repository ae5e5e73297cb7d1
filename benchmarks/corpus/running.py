"""Running the corpus's kernels as a user would: through Kernelmark, with its default settings."""

from collections.abc import Sequence
from pathlib import Path

import kernelmark
from benchmarks.corpus.entries import Entry
from kernelmark.results.row import Row

LOAD = Path(__file__).parent / "load.py"


def run_kernelmark(entries: Sequence[Entry], out: str) -> list[Row]:
    """One run for kernels that share a case, or a workload's conformance suite."""
    first = entries[0]
    values = {name: [value] for name, value in first.case.params.items() if value is not None}
    request = kernelmark.Request(
        workloads=[first.case.workload],
        suite="conformance" if first.conformance else None,
        set={} if first.conformance else values,
        kernels=[entry.name for entry in entries],
        load=[LOAD],
        out=out,
    )
    return kernelmark.benchmark(request)
