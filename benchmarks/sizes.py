"""Each `tuned` kernel against its baseline on random cases, which none of them was tuned to, on the CPU.

Run it in an environment that has the backend: `python -m benchmarks.sizes --backend ort`.
"""

import argparse
import math
import random
from collections.abc import Iterator
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import kernelmark
from benchmarks.figures import publish
from benchmarks.kernels import PLAIN_FORMS
from kernelmark.results import text
from kernelmark.results.row import Row

# The range of each size. A case draws every size evenly in its logarithm.
SHARED = {
    "newton-schulz": {"rows": (64, 1800), "cols": (256, 4096)},
    "decay-attention": {"time": (32, 4096), "latent": (8, 512), "embd": (8, 256)},
}
NUMPY = SHARED | {
    "gram": {"rows": (32, 3000), "cols": (16, 2048)},
    "attention": {"heads": (1, 16), "q_len": (1, 256), "kv_len": (256, 4096), "head_dim": (16, 128)},
}


def cases(ranges: dict[str, tuple[int, int]], count: int, rng: random.Random) -> Iterator[dict[str, Any]]:
    for _ in range(count):
        sizes = {name: round(math.exp(rng.uniform(*map(math.log, span)))) for name, span in ranges.items()}
        yield sizes | {"dtype": rng.choice(["float32", "float32", "bfloat16"])}


def measure(backend: str, workload: str, params: dict[str, Any], out: str) -> tuple[Row, Row] | None:
    """The baseline's row and `tuned`'s, unless the backend can't run the case."""
    request = kernelmark.Request(
        workloads=[workload],
        set={key: [value] for key, value in params.items()},
        kernels=[PLAIN_FORMS[backend][0], "tuned"],
        backend=backend,
        device="cpu",
        out=out,
    )
    plain, tuned = kernelmark.benchmark(request)
    if tuned.status not in ("ok", "unsupported"):
        raise SystemExit(f"tuned on {tuned.case} is {tuned.status}: {tuned.message}")
    return (plain, tuned) if plain.status == tuned.status == "ok" else None


def summary(workload: str, pairs: list[tuple[Row, Row]]) -> dict[str, str]:
    speedups = [tuned.speedup or math.nan for _, tuned in pairs]
    errors = [(tuned.rel_error or 0) / (plain.rel_error or math.inf) for plain, tuned in pairs]
    _, worst = pairs[speedups.index(min(speedups))]
    return {
        "workload": workload,
        "cases": str(len(pairs)),
        "called slower": str(sum(tuned.verdict == "slower" for _, tuned in pairs)),
        "mean speed-up": f"{geometric_mean(speedups):.2f}×",
        "least speed-up (95%)": text.ratio(worst.speedup, worst.speedup_low, worst.speedup_high),
        "its case": worst.case,
        "most error, over the baseline's": f"{max(errors):.2f}×",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy", choices=PLAIN_FORMS)
    parser.add_argument("--cases", type=int, default=15, help="for each workload")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="a folder in which to keep the Parquet files")
    options = parser.parse_args()
    rng, table = random.Random(options.seed), []
    with TemporaryDirectory() as scratch:
        for workload, ranges in (NUMPY if options.backend == "numpy" else SHARED).items():
            drawn = cases(ranges, options.cases, rng)
            pairs = [measure(options.backend, workload, params, options.out or scratch) for params in drawn]
            table.append(summary(workload, [pair for pair in pairs if pair]))
    publish(f"`tuned` on {options.backend}", table)


if __name__ == "__main__":
    main()
