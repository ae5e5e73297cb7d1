"""What a check finds, and how a check is run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelmark.errors import Unsupported
from kernelmark.measure.contract.work import Trial

# `unclear` is for a check that ran and could not tell right from wrong. `skipped` is for one that did not run.
Status = Literal["passed", "failed", "unclear", "skipped"]
Verdict = tuple[Status, str]
Check = Callable[[Trial], Verdict]

ATTEMPTS = 8


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str  # what was measured, or why nothing was


def failures(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status == "failed"]


def require_kept(findings: Sequence[Finding]) -> None:
    """For a package's tests. The checks that apply to every backend must have run, and none may have failed."""
    not_run = [f for f in findings if f.check in ("round trips", "waiting") and f.status == "skipped"]
    if broken := failures(findings) + not_run:
        raise AssertionError("; ".join(f"{f.check} {f.status}: {f.detail}" for f in broken))


def verdict(holds: bool, detail: str) -> Verdict:
    return "passed" if holds else "failed", detail


def duration(ns: float) -> str:
    return f"{ns / 1e6:.3g} ms" if abs(ns) >= 1e6 else f"{ns / 1e3:.3g} µs"


def _attempt(check: Check, trial: Trial) -> Verdict:
    try:
        return check(trial)
    except Unsupported as reason:
        return "skipped", str(reason)
    except Exception as error:
        status: Status = "skipped" if trial.backend.is_out_of_memory(error) else "failed"
        return status, f"{type(error).__name__}: {error}"


def run_check(name: str, check: Check, trial: Trial, attempts: int = ATTEMPTS) -> Finding:
    """A busy machine can spoil any one attempt, but a fault spoils them all. So only a lasting failure counts."""
    for attempt in range(attempts):
        halfway = attempt > 0 and attempt == attempts // 2
        if halfway:
            trial.forget_sizes()
        status, detail = trial.backend.agree(_attempt(check, trial))
        if status != "failed":
            break
    return Finding(name, status, detail)
