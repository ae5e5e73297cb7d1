"""Add to rows how they compare with a baseline that was sampled in the same rounds."""

from collections.abc import Sequence
from dataclasses import replace

from kernelmark.measure.statistics import THRESHOLD, Interval, speedup_over_processes
from kernelmark.results.doubts import judge
from kernelmark.results.row import Row
from kernelmark.results.text import kernel_label
from kernelmark.run.record.accuracy import accuracy_against_first
from kernelmark.run.record.rows import finite


def with_speedup(row: Row, baseline: Row, name: str, speedup: Interval, threshold: float = THRESHOLD) -> Row:
    """`name` is what the row calls its baseline."""
    judgement = judge(baseline, row, speedup, threshold, paired=True)
    return replace(
        row,
        baseline=name,
        speedup=speedup.estimate,
        speedup_low=finite(speedup.low),
        speedup_high=finite(speedup.high),
        verdict=judgement.verdict,
        verdict_reason=judgement.reason,
    )


def against_first(rows: Sequence[Row]) -> list[Row]:
    """The same rows, with speed-ups over the first that was timed in the shared rounds. Errors are compared too."""
    rows = accuracy_against_first(rows)
    results = list(rows)
    comparable = [place for place, row in enumerate(rows) if row.status == "ok" and "alone" not in row.flags]
    if len(comparable) < 2:
        return results

    baseline = rows[comparable[0]]
    name = kernel_label(baseline.kernel, baseline.config)
    results[comparable[0]] = replace(baseline, baseline=name, speedup=1.0)
    for place in comparable[1:]:
        speedup = speedup_over_processes(baseline.by_process(), rows[place].by_process())
        results[place] = with_speedup(rows[place], baseline, name, speedup)
    return results
