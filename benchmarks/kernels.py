"""Our kernels against the best plain form on one backend, in float32 on the CPU.

Run it in an environment that has the backend: `python -m benchmarks.kernels --backend ort --out FOLDER`.
"""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple

import kernelmark
from benchmarks.figures import publish
from kernelmark.measure.statistics import speedup_over_processes
from kernelmark.results import text
from kernelmark.results.row import Row


class Goal(NamedTuple):
    workload: str
    params: dict[str, Any]
    target: str = ""


LONG_PROMPT = {"heads": 8, "q_len": 4096, "kv_len": 4096, "head_dim": 128}
SHARED = [
    Goal("newton-schulz", {"rows": 1024, "cols": 4096}, "2×"),
    Goal("newton-schulz", {"rows": 2048, "cols": 2048}, "1.35×"),
    Goal("decay-attention", {"time": 4096, "latent": 128, "embd": 128}, "10×"),
]
NUMPY = [
    Goal("gram", {"rows": 2048, "cols": 512}),
    Goal("newton-schulz", {"rows": 2048, "cols": 2048}, "1.15×"),
    Goal("newton-schulz", {"rows": 512, "cols": 2048}, "1.4×"),
    Goal("attention", LONG_PROMPT | {"mask": "block-sparse"}, "4×"),
    SHARED[-1],
]
PLAIN_FORMS = {
    "numpy": ["plain"],
    "torch-cuda": ["eager", "compiled"],  # `eager` is the `addmm` form
    "torch-mps": ["eager", "compiled"],
    "jax-tpu": ["xla"],
    "ort": ["plain"],  # the `Gemm` form
}


def measure(backend: str, goal: Goal, kernels: Sequence[str], out: str) -> Sequence[Row]:
    settings = {key: value if isinstance(value, list) else [value] for key, value in goal.params.items()}
    request = kernelmark.Request(
        workloads=[goal.workload], set=settings, kernels=kernels, backend=backend, device="cpu", out=out
    )
    rows = kernelmark.benchmark(request)
    for row in rows:
        if row.status != "ok":
            raise SystemExit(f"{row.kernel} on {row.case} is {row.status}: {row.message}")
    return rows


def speedups(backend: str, goals: Sequence[Goal], out: str) -> None:
    table = []
    for goal in goals:
        *plain, tuned = measure(backend, goal, [*PLAIN_FORMS[backend], "tuned"], out)
        best = min(plain, key=lambda row: row.median_ns or 0)
        table.append(
            {
                "case": f"{goal.workload} {text.assignments(goal.params)}",
                "best plain form": f"{best.kernel}, {text.duration(best.median_ns)}",
                "tuned": text.duration(tuned.median_ns),
                "speed-up (95%)": text.ratio(*speedup_over_processes(best.by_process(), tuned.by_process())),
                "errors, plain and tuned": f"{best.rel_error:.1e}, {tuned.rel_error:.1e}",
                "target": goal.target,
            }
        )
    publish(f"{backend} on {tuned.device}, {tuned.threads} threads {tuned.driver or ''}".strip(), table)


def sparse_rate(out: str) -> None:
    """Each mask is a case of its own, timed at another moment. So this ratio has no interval."""
    goal = Goal("attention", LONG_PROMPT | {"mask": ["causal", "block-sparse"]})
    rows = measure("ort", goal, ["block-gather"], out)
    rates = [(row.flops or 0) / (row.median_ns or 1) for row in rows]
    table = [
        {
            "case": row.case,
            "time": text.duration(row.median_ns),
            "GFLOP/s": f"{rate:.0f}",
            "of the causal rate": f"{rate / rates[0]:.0%}",
            "target": target,
        }
        for row, rate, target in zip(rows, rates, ("", "90%"), strict=True)
    ]
    publish("block-gather", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy", choices=PLAIN_FORMS)
    parser.add_argument("--out", default="reports/runs", help="the folder for the Parquet files")
    options = parser.parse_args()
    speedups(options.backend, NUMPY if options.backend == "numpy" else SHARED, options.out)
    if options.backend == "ort":
        for _ in range(2):  # the difference between the two shows how far the machine drifted
            sparse_rate(options.out)


if __name__ == "__main__":
    main()
