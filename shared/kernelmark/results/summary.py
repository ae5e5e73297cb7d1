"""Mean, deviation and pytest-benchmark's other columns, for readers who know those."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelmark.results.row import Row


def statistics(row: Row) -> dict[str, Any] | None:
    """An imported row brings its own."""
    if row.backend == "pytest":
        return row.details["statistics"]
    return summary(row.samples_ns, row.calls_per_sample) if row.samples_ns else None


def summary(samples_ns: Sequence[float], calls_per_sample: int | None) -> dict[str, Any]:
    samples = np.asarray(samples_ns)
    mean, deviation = float(samples.mean()), float(samples.std(ddof=1)) if len(samples) > 1 else None
    q1, q3 = map(float, np.percentile(samples, [25, 75]))
    return {
        "min_ns": float(samples.min()),
        "max_ns": float(samples.max()),
        "mean_ns": mean,
        "stddev_ns": deviation,
        "iqr_ns": q3 - q1,
        "stddev_outliers": int(np.sum(np.abs(samples - mean) > (deviation or 0))),
        "iqr_outliers": int(np.sum((samples < q1 - 1.5 * (q3 - q1)) | (samples > q3 + 1.5 * (q3 - q1)))),
        "ops_per_second": 1e9 / mean,
        "rounds": len(samples),
        "iterations": calls_per_sample,
    }


def printed(row: Row) -> dict[str, Any]:
    """A row as `--format json` gives it: the stored columns, and those that follow from its samples."""
    return row.record() | {
        "tokens_per_second": row.tokens * 1e9 / row.median_ns if row.tokens and row.median_ns else None,
        "statistics": statistics(row),
    }
