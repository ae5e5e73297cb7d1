"""The tuned NumPy kernels against the plain ones, in float32."""

import argparse
from typing import Any

import kernelmark
from benchmarks.figures import publish
from kernelmark.results import text

CASES: list[tuple[str, dict[str, Any], str]] = [
    ("gram", {"rows": 2048, "cols": 512}, ""),
    ("newton-schulz", {"rows": 2048, "cols": 2048}, "1.15×"),
    ("newton-schulz", {"rows": 512, "cols": 2048}, "1.4×"),
    ("attention", {"heads": 8, "q_len": 4096, "kv_len": 4096, "head_dim": 128, "mask": "block-sparse"}, "4×"),
    ("decay-attention", {"time": 4096, "latent": 128, "embd": 128}, ""),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="reports/runs")
    out, rows = parser.parse_args().out, []
    for workload, params, target in CASES:
        request = kernelmark.Request(workloads=[workload], set={key: [value] for key, value in params.items()}, out=out)
        plain, tuned = kernelmark.benchmark(request)
        rows.append(
            {
                "case": f"{workload} {text.assignments(params)}",
                "plain": text.duration(plain.median_ns),
                "tuned": text.duration(tuned.median_ns),
                "speed-up (95%)": text.ratio(tuned.speedup, tuned.speedup_low, tuned.speedup_high),
                "target": target,
            }
        )
    publish(f"{plain.device}, {plain.threads} threads, {plain.driver}", rows)


if __name__ == "__main__":
    main()
