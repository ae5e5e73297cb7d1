"""JSON as rows: Kernelmark's own, or pytest-benchmark's, of which only mean, deviation and rounds are required."""

import json
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path
from statistics import median
from typing import Any

from kernelmark.errors import UsageError
from kernelmark.results.row import Row
from kernelmark.results.store import unique


def _number(name: str, value: Any, zero: bool = False) -> float:
    if type(value) not in (int, float) or not isfinite(value) or value < 0 or not (value or zero):
        raise ValueError(f"{name} is {value!r}, not a positive number")
    return float(value)


def _columns(benchmark: dict[str, Any]) -> dict[str, Any]:
    name, stats = str(benchmark.get("fullname") or benchmark["name"]), benchmark["stats"]
    samples = [1e9 * _number(f"a sample of {name}", value) for value in stats.get("data") or []]
    given = [key for key in ("min", "max", "median", "iqr") if key in stats]
    summary = {
        f"{key}_ns": 1e9 * _number(f"the {key} of {name}", stats[key], zero=key in ("stddev", "iqr"))
        for key in ("mean", "stddev", *given)
    }
    summary["rounds"] = int(_number(f"the rounds of {name}", stats["rounds"]))
    summary |= {key: stats.get(key) for key in ("stddev_outliers", "iqr_outliers", "iterations")}
    return {
        "case": name,
        "samples_ns": samples or None,
        "process_samples": [len(samples)] if samples else None,
        "median_ns": median(samples) if samples else summary.get("median_ns"),
        "details": {"statistics": summary},
    }


def _rows(path: Path, document: dict[str, Any]) -> list[Row]:
    machine, stamp = document.get("machine_info") or {}, document.get("datetime")
    started = datetime.fromisoformat(stamp) if stamp else datetime.fromtimestamp(path.stat().st_mtime, UTC)
    versions = {"python": machine.get("python_version"), "pytest-benchmark": document.get("version")}
    rows = [
        Row(
            run_id=str(path.resolve()),
            started=started.replace(tzinfo=started.tzinfo or UTC),
            workload="pytest-benchmark",
            params={},
            backend="pytest",
            kernel="",
            device=(machine.get("cpu") or {}).get("brand_raw") or "unnamed",
            device_kind="cpu",
            status="ok",
            timer="host",
            cache="warm",
            versions={name: str(version) for name, version in versions.items() if version},
            commit=str((document.get("commit_info") or {}).get("id") or "")[:12] or None,
            **_columns(benchmark),
        )
        for benchmark in document["benchmarks"]
    ]
    if len(unique(rows)) < len(rows):
        raise ValueError("two benchmarks have the same name")
    return rows


def read_json(path: Path) -> list[Row]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is neither Parquet nor complete JSON: {error}") from error
    try:
        return [Row.from_record(item) for item in document] if isinstance(document, list) else _rows(path, document)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{path} can't be read as Kernelmark's or pytest-benchmark's JSON: {cause}") from error
