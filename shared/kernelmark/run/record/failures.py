"""What a failed row gets besides its message: its diagnosis, and the command that repeats it."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from kernelmark.results.row import FAILURES, Row
from kernelmark.run.record.outcome import Outcome
from kernelmark.run.record.rows import anonymous

REPEATED = FAILURES | {"oom"}


def with_diagnosis(row: Row, outcomes: Sequence[Outcome]) -> Row:
    fault = next((outcome.fault for outcome in outcomes if outcome.fault), None)
    found = fault and fault.diagnosis
    if not found or not (found.lines or found.stack):
        return row
    stored = replace(found, lines=list(map(anonymous, found.lines)), stack=list(map(anonymous, found.stack)))
    return replace(row, diagnosis=asdict(stored))
