"""What the harness itself costs, on a large case and on a small one.

Targets: for one bfloat16 `gram` at 8192², the time outside the kernel is at most five of its calls.
`kernelmark.compare` gives a verdict on two 0.3 ms kernels in 0.3 s, with at most 1% false alarms.
`kernelmark.check` takes under 50 ms.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import kernelmark
from benchmarks import subjects
from benchmarks.figures import publish, timed
from kernelmark.registry import KERNELS
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.in_process import InProcess
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.rows import Stamp
from kernelmark.workloads import Gram


def large_case(size: int) -> None:
    seconds: list[float] = []

    @kernelmark.kernel("gram", name="watched")
    def watched(case: Gram, backend: Any) -> Callable[..., Any]:
        """The shipped plain kernel, with a note of each call's time."""
        plan = KERNELS["numpy", "gram", "plain"].plan(case, backend, {})

        def call(x: Any) -> Any:
            result, spent = timed(plan.with_inputs(x))
            seconds.append(spent)
            return result

        return call

    request = kernelmark.Request(kernels=["watched"])
    with closing(Supervisor(Worker(request, start=InProcess))) as supervisor:
        task = Task(Gram(rows=size, cols=size, dtype="bfloat16"))
        (row,), total = timed(partial(run_case, supervisor, task, Stamp.unstored(request)))
    outside = total - sum(seconds)
    figures = {
        "status": row.status,
        "one call": f"{median(seconds):.2f} s",
        "calls": str(len(seconds)),
        "outside the kernel": f"{outside:.1f} s",
        "in calls": f"{outside / median(seconds):.1f}",
    }
    publish(f"gram at {size}² in bfloat16", [figures])


def small_case(trials: int) -> None:
    subjects.calibrate()
    x = np.random.default_rng(0).standard_normal((32, 32), dtype=np.float32)
    rows = []
    for kernels, percent in {"identical": 100, "a true 5%": 105}.items():
        functions = {"reference": subjects.working(100), "other": subjects.working(percent)}
        runs = [timed(partial(kernelmark.compare, functions, (x,))) for _ in range(trials)]
        verdicts = Counter(found[1].verdict or found[1].status for found, _ in runs)
        counts = {name: str(verdicts[name]) for name in ("faster", "slower", "same", "inconclusive", *verdicts)}
        rows.append({"kernels": kernels, **counts, "median time": f"{median(spent for _, spent in runs):.2f} s"})
    publish(f"compare on two 0.3 ms kernels, {trials} trials", rows)

    def rmsnorm(x: Any, w: Any) -> Any:
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * w

    args = tuple(np.random.default_rng(0).standard_normal(shape, dtype=np.float32) for shape in ((64, 768), 768))
    checks = [timed(partial(kernelmark.check, rmsnorm, reference=rmsnorm, args=args))[1] for _ in range(21)]
    publish("check", [{"operation": "RMSNorm, 64 × 768", "median time": f"{1e3 * median(checks):.0f} ms"}])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=8192, help="0 leaves the large case out")
    parser.add_argument("--trials", type=int, default=200, help="0 leaves the small case out")
    options = parser.parse_args()
    if options.trials:
        small_case(options.trials)
    if options.size:
        large_case(options.size)


if __name__ == "__main__":
    main()
