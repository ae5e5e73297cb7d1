"""A sweep, or the space that it would search, as tables and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import inf
from statistics import geometric_mean
from typing import Any

from kernelmark.cli.run_tables import environment, grouped, legend, messages, result_cells
from kernelmark.results import text
from kernelmark.results.explanation import explanation_tables
from kernelmark.results.row import Row
from kernelmark.results.table import Table
from kernelmark.tune.export import Selection
from kernelmark.tune.selection import TOLERANCE
from kernelmark.tune.space import Space
from kernelmark.tune.tuner import Tuning
from kernelmark.workloads.parameters import spell

_TRIALS_SHOWN = 20


def _line(row: Row, stats: bool) -> dict[str, str]:
    details = {name: value for name, value in row.details.items() if not isinstance(value, dict | list)}
    return {name: spell(value) for name, value in (row.config | details).items()} | result_cells(row, stats, brief=True)


def _sweep_sections(rows: Sequence[Row], stats: bool) -> Iterator[Table]:
    trials, finals = (
        sorted((row for row in rows if row.stage == stage), key=lambda row: row.median_ns or inf)
        for stage in ("trial", "final")
    )
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in trials).items())
    more = [f"The fastest {_TRIALS_SHOWN} are shown; the result file has all."] * (len(trials) > _TRIALS_SHOWN)
    yield Table(
        f"{rows[0].kernel} on {rows[0].workload} {rows[0].case}: {len(trials)} trials" + f" ({counts})" * bool(trials),
        [_line(row, stats) for row in trials[:_TRIALS_SHOWN]],
        more + messages(trials, lambda row: text.assignments(row.config))[:_TRIALS_SHOWN],
    )
    winner = next((row for row in finals if "winner" in row.flags), None)
    title = f"Winner: {text.kernel_label(winner.kernel, winner.config)}" if winner else "No verified winner"
    yield Table(title, [_line(row, stats) for row in finals], messages(finals, lambda r: text.assignments(r.config)))


def _selection_section(selection: Selection) -> Table:
    """For each case, the exported configuration that serves it and what that costs, beside the best single one."""
    _, names = text.factored([case.name for case in selection.cases])
    needed = [choice for choice in selection.choices if not choice.spare]
    lines = []
    for place, case in enumerate(selection.cases):
        choice = min(needed, key=lambda choice: choice.slowdowns[place] or inf)
        lines.append(
            {
                "case": names[case.name],
                "configuration": text.assignments(choice.config),
                "time over the best": text.ratio(choice.slowdowns[place]),
                "with the best single": text.ratio(selection.best_single_slowdowns[place]),
            }
        )

    timed = list(filter(None, selection.best_single_slowdowns))
    single = (
        f"Best single configuration: {text.assignments(selection.best_single)}. It takes "
        f"{text.ratio(geometric_mean(timed))} the best time as a geometric mean, and {text.ratio(max(timed))} at worst"
    )
    if len(timed) < len(lines):
        single += f", on the {len(timed)} of {len(lines)} shapes where it was timed"
    spares = [
        f"Spare, for shapes on which those are illegal: {text.assignments(choice.config)}"
        for choice in selection.choices
        if choice.spare
    ]
    count = "1 configuration keeps" if len(needed) == 1 else f"{len(needed)} configurations keep"
    title = f"Exported: {count} every shape within {TOLERANCE - 1:.0%} of its best"
    return Table(title, lines, [f"{single}.", *spares])


def tune_sections(tuning: Tuning, stats: bool) -> Iterator[Table]:
    rows = tuning.rows
    yield Table(environment(rows[0]))
    for same_case in grouped(rows, lambda row: (row.workload, row.case)):
        yield from _sweep_sections(same_case, stats)
    if tuning.selection:
        yield _selection_section(tuning.selection)
    yield from explanation_tables(rows)
    yield from legend(rows)


def space_sections(spaces: Sequence[Space]) -> Iterator[Table]:
    for space in spaces:
        reasons = Counter(candidate.refusal.message for candidate in space.candidates if candidate.refusal)
        yield Table(
            f"{space.default.kernel} on {' '.join(space.task.key)}: "
            f"{len(space.candidates):,} configurations, {len(space.legal):,} legal",
            notes=[
                *(f"{count:,} illegal: {reason}" for reason, count in reasons.most_common(_TRIALS_SHOWN)),
                f"default: {text.assignments(space.default.config)}",
            ],
        )
    for same in grouped(spaces, lambda space: tuple(candidate.key for candidate in space.legal)):
        title = f"Legal for {' and '.join(space.task.case.name for space in same)}"
        yield Table(title, notes=[text.assignments(candidate.config) for candidate in same[0].legal])


def space_records(spaces: Sequence[Space]) -> Iterator[dict[str, Any]]:
    for space in spaces:
        for candidate in space.candidates:
            yield {
                "workload": space.task.case.workload,
                "case": space.task.case.name,
                "kernel": candidate.kernel,
                "config": candidate.config,
                "legal": not candidate.refusal,
                "reason": candidate.refusal and candidate.refusal.message,
            }
