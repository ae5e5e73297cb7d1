"""A row is one case × kernel × configuration. A missing value is null, never 0."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import accumulate
from typing import Any

SCHEMA_VERSION = 1

STATUSES = ("ok", "checked", "wrong", "unsupported", "oom", "timeout", "crashed", "error")
FAILURES = frozenset({"wrong", "timeout", "crashed", "error"})

FLAGS = {
    "drift": "the time changed during sampling",
    "bad-timer": "the timer failed its checks, so nothing was timed",
    "above-peak": "the rate is above the device's peak, so it gets no verdict",
    "starved": "the worker had to wait for a CPU, so the time is not compared with other runs'",
    "stalls": "some calls take far longer than the median shows",
    "busy-threads": "its threads keep running between its calls",
    "throttled": "the device lowered its clocks",
    "alone": "timed apart from the other kernels, so not compared with them",
    "tuned": "the configuration is a saved winner",
    "stale-winner": "the default ran, because the kernel has changed since its winner was saved",
    "borrowed": "the configuration was tuned for a nearby shape, and not for this one",
    "pinned": "the configuration was set with --config",
    "bounded": "the kernel assumes bounded values, and was not checked on extreme ones",
    "less-accurate": "it passes, but with several times the baseline's error",
    "known-fault": "a documented fault, expected to be wrong",
    "winner": "the tuner's verified choice",
    "default": "the configuration that the tuner had to beat",
    "cut": "a clear loser, given only a few samples",
}


def require_known_version(version: int) -> None:
    if version > SCHEMA_VERSION:
        raise ValueError(f"it has schema version {version}, and this Kernelmark reads up to {SCHEMA_VERSION}")


@dataclass(frozen=True, kw_only=True)
class Row:
    """The fields are the Parquet columns. A dict is stored as JSON text."""

    schema_version: int = SCHEMA_VERSION
    run_id: str
    started: datetime  # of the run, in UTC
    label: str | None = None
    stage: str = "run"  # run; before or after, from `ab`; trial, final or survey, from `tune`
    suite: str | None = None
    workload: str
    case: str
    params: dict[str, Any]
    backend: str
    kernel: str
    config: dict[str, Any] = field(default_factory=dict)
    device: str
    device_kind: str
    status: str
    message: str | None = None
    flags: list[str] = field(default_factory=list)
    diagnosis: dict[str, Any] = field(default_factory=dict)  # of a failure: its `lines`, `stack` and `map`
    command: str | None = None  # that repeats a failure

    # Only `ok` rows have times. They are nanoseconds a call.
    timer: str
    cache: str
    samples_ns: list[float] | None = None  # all, in the order taken
    process_samples: list[int] | None = None  # how many of them each process took, in turn
    calls_per_sample: int | None = None
    warmup_calls: int | None = None
    median_ns: float | None = None
    median_low_ns: float | None = None
    median_high_ns: float | None = None
    host_median_ns: float | None = None
    waited_ns: float | None = None  # the median wait for a CPU
    stall_ns: float | None = None  # what the calls that stall add to the average call

    # Against the kernel named here, which was sampled in the same rounds. Above 1 is faster.
    baseline: str | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: str | None = None
    verdict_reason: str | None = None  # why the verdict is `inconclusive`, where more samples wouldn't help

    precision: str | None = None
    rel_error: float | None = None
    row_error: float | None = None
    error_limit: float | None = None
    max_error: float | None = None
    rmse: float | None = None
    rows_checked: int | None = None
    calls_checked: int | None = None  # repeats of the timed call
    repeatable: bool | None = None  # whether those gave the same bits for the same inputs

    flops: int | None = None
    bytes: int | None = None
    tokens: int | None = None
    peak_flops: float | None = None  # a second, at this row's precision
    peak_bandwidth: float | None = None  # bytes a second
    compile_ns: float | None = None  # set-up and the first call
    memory_peak_bytes: int | None = None
    memory_warm_bytes: int | None = None
    memory_end_bytes: int | None = None
    details: dict[str, Any] = field(default_factory=dict)

    versions: dict[str, str] = field(default_factory=dict)
    driver: str | None = None
    threads: int | None = None
    state: dict[str, Any] = field(default_factory=dict)  # the framework's switches, as this kernel has them
    platform: str | None = None
    commit: str | None = None

    def record(self) -> dict[str, Any]:
        """The row as JSON values."""
        return vars(self) | {"started": self.started.isoformat()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Row":
        """Other keys are ignored, and optional columns may be absent."""
        require_known_version(record["schema_version"])
        columns = {f.name: record[f.name] for f in fields(cls) if f.name in record}
        columns["started"] = datetime.fromisoformat(str(columns["started"]))
        if columns.get("status") == "ok" and not (columns.get("samples_ns") and columns.get("process_samples")):
            raise ValueError("a timed row has no samples")
        return cls(**columns)

    def by_process(self) -> list[list[float]]:
        samples, counts = self.samples_ns or [], self.process_samples or []
        return [samples[end - count : end] for count, end in zip(counts, accumulate(counts), strict=True)]

    @property
    def failed(self) -> bool:
        unexpected_failure = self.status in FAILURES and "known-fault" not in self.flags
        return unexpected_failure or "bad-timer" in self.flags


# Rows that agree on these are the same measurement, however many files hold it.
IDENTITY = ("run_id", "stage", "workload", "case", "kernel", "config")
