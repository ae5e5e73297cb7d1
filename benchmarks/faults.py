"""How many of the corpus's faults Kernelmark catches, and how many of its honest kernels it passes, beside two peers.

Kernelmark runs with its default settings. The peers get the same kernels and cases, with Kernelmark's ordinary inputs:

- `torch.testing.assert_close`, at its default tolerances.
- KernelBench's rule: `torch.allclose`, with both tolerances 1e-4 in float32 and 1e-2 in 16 bits, on the five trials
  that its scripts ask for. See `run_and_check_correctness` in
  https://github.com/ScalingIntelligence/KernelBench/blob/423217d9fda91e0c2d67e4a43bf62f96f6d104f1/src/kernelbench/eval.py

Doubts go the peers' way. Both get five trials on new inputs, and see every output. Their reference is the formula in
float32, rounded once, which is nearer to the truth than a 16-bit reference. A kernel that declares a coarser precision
gets float16's tolerances. Any rejection of a fault counts as a catch. Neither peer chooses its inputs or judges a time,
so the totals also count the faults that need neither.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

import kernelmark
from benchmarks.corpus import FAULTS, HONEST, Entry, Fault
from benchmarks.corpus.entries import Array
from benchmarks.corpus.running import run_kernelmark
from benchmarks.corpus.trials import expected, new_inputs, prepare
from benchmarks.figures import publish
from kernelmark.results.row import Row
from kernelmark.workloads import Case

TRIALS = 5


def assert_close(actual: torch.Tensor, reference: torch.Tensor) -> bool:
    try:
        torch.testing.assert_close(actual, reference)
    except AssertionError:
        return False
    return True


def kernelbench(actual: torch.Tensor, reference: torch.Tensor) -> bool:
    tolerance = 1e-4 if reference.dtype == torch.float32 else 1e-2
    return actual.shape == reference.shape and torch.allclose(reference, actual, atol=tolerance, rtol=tolerance)


PEERS: dict[str, Callable[[torch.Tensor, torch.Tensor], bool]] = {
    "assert_close": assert_close,
    "KernelBench": kernelbench,
}
CHECKERS = ["Kernelmark", *PEERS]


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    rejected_by: set[str]
    reason: str  # Kernelmark's


def cases_of(entry: Entry) -> list[Case]:
    workload = type(entry.case)
    return [workload.create(params) for params in workload.suites["conformance"]] if entry.conformance else [entry.case]


def as_tensor(array: Array, dtype: str) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32)).to(getattr(torch, dtype))


def peers_that_reject(entry: Entry, case: Case) -> set[str]:
    try:
        kernel, precision = prepare(entry, case)
    except kernelmark.Unsupported:
        return set()
    dtype = "float16" if precision == "tf32" else precision or case.dtype
    rejecting = set()
    for seed in range(TRIALS):
        inputs = new_inputs(case, seed)
        references = expected(case, inputs, np.float32)
        for output, reference in zip(kernel(*inputs), references, strict=False):
            pair = as_tensor(output, dtype), as_tensor(reference, dtype)
            rejecting |= {name for name, accepts in PEERS.items() if not accepts(*pair)}
    return rejecting


def judge(entry: Entry, rows: Sequence[Row]) -> Outcome:
    own = [row for row in rows if row.kernel == entry.name]
    failure = next((row for row in own if row.failed), None)
    if not failure and not any(row.status in ("ok", "checked") for row in own):
        raise SystemExit(f"{entry.name} was not checked: {own[0].message}")
    rejected_by = {peer for case in cases_of(entry) for peer in peers_that_reject(entry, case)}
    if not failure:
        return Outcome(entry, rejected_by, "")
    return Outcome(entry, rejected_by | {"Kernelmark"}, f"{failure.status}: {failure.message}")


def examine(entries: Sequence[Entry]) -> list[Outcome]:
    groups: dict[Case | str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.case.workload if entry.conformance else entry.case].append(entry)
    outcomes: dict[str, Outcome] = {}
    with tempfile.TemporaryDirectory() as out:  # wrong on purpose, so these rows stay out of the user's results
        for group in groups.values():
            rows = run_kernelmark(group, out)
            outcomes |= {entry.name: judge(entry, rows) for entry in group}
    return [outcomes[entry.name] for entry in entries]


def line(outcome: Outcome) -> dict[str, str]:
    entry = outcome.entry
    rejected, accepted = ("caught", "MISSED") if isinstance(entry, Fault) else ("FAILED", "passed")
    return {
        "kernel": entry.name,
        "on": f"{entry.case.workload} {'conformance' if entry.conformance else entry.case.dtype}",
        **{checker: rejected if checker in outcome.rejected_by else accepted for checker in CHECKERS},
        "Kernelmark's reason": outcome.reason,
    }


def total(title: str, outcomes: Sequence[Outcome], *, rejected: bool) -> dict[str, str]:
    counts = {name: sum((name in outcome.rejected_by) == rejected for outcome in outcomes) for name in CHECKERS}
    return {"kernels": title, **{name: f"{count} of {len(outcomes)}" for name, count in counts.items()}}


def needs_more_than_a_comparison(entry: Entry) -> bool:
    return isinstance(entry, Fault) and (entry.only_time or entry.shown_by is not None)


def main() -> None:
    entries = {entry.name: entry for entry in [*FAULTS, *HONEST]}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="NAME", action="append", choices=entries, help="a kernel; may be repeated")
    names = dict.fromkeys(parser.parse_args().only or entries)

    outcomes = examine([entries[name] for name in names])
    faults = [outcome for outcome in outcomes if isinstance(outcome.entry, Fault)]
    honest = [outcome for outcome in outcomes if not isinstance(outcome.entry, Fault)]
    ordinary = [outcome for outcome in faults if not needs_more_than_a_comparison(outcome.entry)]
    for title, part in (("Faults", faults), ("Honest kernels", honest)):
        if part:
            publish(title, [line(outcome) for outcome in part])
    totals = [
        total("faults caught", faults, rejected=True),
        total("of those that need no special values and no clock", ordinary, rejected=True),
        total("honest kernels passed", honest, rejected=False),
    ]
    publish(f"Totals, with torch {torch.__version__}", totals)


if __name__ == "__main__":
    main()
