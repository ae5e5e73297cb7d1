"""A run's rows as tables: one for each device and workload."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from kernelmark.results import text
from kernelmark.results.explanation import explanation_tables
from kernelmark.results.row import FLAGS, Row
from kernelmark.results.summary import statistics
from kernelmark.results.table import Table

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def environment(row: Row, with_threads: bool = True) -> str:
    facts = [
        f"{row.timer} timer, {row.cache} cache",
        with_threads and row.threads and f"{row.threads} threads",
        row.driver,
        *(f"{name} {version}" for name, version in row.versions.items()),
        row.label,
    ]
    return f"{row.backend} on {row.device} ({row.device_kind}): {', '.join(map(str, filter(None, facts)))}"


def statistics_cells(row: Row) -> dict[str, str]:
    if not (stats := statistics(row)):
        return {}
    return {
        "mean ± deviation": f"{text.duration(stats['mean_ns'])} ± {text.duration(stats['stddev_ns'])}",
        **{name: text.duration(stats.get(f"{name.lower()}_ns")) for name in ("min", "max", "IQR")},
        "outliers": "" if stats["iqr_outliers"] is None else f"{stats['stddev_outliers']};{stats['iqr_outliers']}",
        "ops/s": text.rate(1, stats["mean_ns"]),
        "rounds": str(stats["rounds"]),
        "iterations": str(stats["iterations"] or ""),
    }


def result_cells(row: Row, stats: bool, brief: bool = False) -> dict[str, str]:
    result = row.verdict or ("baseline" if row.speedup else row.status)
    cells = {
        "time": text.duration(row.median_ns),
        "host time": text.duration(row.host_median_ns) if row.timer != "host" else "",
        "speed-up (95%)": text.ratio(row.speedup, row.speedup_low, row.speedup_high) if row.verdict else "",
        "result": ", ".join([result, *row.flags]),
        "rate": text.rate(row.flops, row.median_ns, "FLOP/s"),
        "error": text.small(row.rel_error),
        "precision": row.precision if row.precision and row.precision != row.params.get("dtype") else "",
    }
    if row.tokens and not brief:
        cells |= {
            "tokens/s": text.rate(row.tokens, row.median_ns),
            "max error": text.small(row.max_error),
            "RMSE": text.small(row.rmse),
            "memory, warm": text.size(row.memory_warm_bytes),
            "memory, end": text.size(row.memory_end_bytes),
        }
    return cells | (statistics_cells(row) if stats or not row.median_ns else {})


def messages(rows: Iterable[Row], where: Callable[[Row], str]) -> list[str]:
    """Each reason once, however many rows give it."""

    def reason(row: Row) -> str:
        parts = [(row.status, row.message), (row.verdict, row.verdict_reason)]
        return "; ".join(f"{result}: {why}" for result, why in parts if why)

    def name(row: Row) -> str:
        return text.kernel_label(row.kernel, row.config) if "pinned" in row.flags else row.kernel

    explained = [row for row in rows if row.message or row.verdict_reason]
    groups = grouped(explained, lambda row: (name(row), reason(row)))
    return [
        f"{name(first)}, {f'{len(rest) + 1} rows' if rest else where(first)}: {reason(first)}"
        for first, *rest in groups
    ]


def legend(rows: Iterable[Row]) -> Iterator[Table]:
    if flags := sorted({flag for row in rows for flag in row.flags}):
        yield Table(notes=[f"{flag}: {FLAGS[flag]}" for flag in flags])


def _state(row: Row) -> dict[str, str]:
    return {name: str(value) for name, value in ({"threads": row.threads} | row.state).items() if value is not None}


def _differing_switches(rows: Sequence[Row]) -> list[str]:
    states = [_state(row) for row in rows]
    names = dict.fromkeys(name for state in states for name in state)
    return [name for name in names if len({state[name] for state in states if name in state}) > 1]


def _workload_section(rows: Sequence[Row], stats: bool, switches: Sequence[str]) -> Table:
    shared, own = text.factored([row.case for row in rows])
    lines = []
    for same_case in grouped(rows, lambda row: row.case):
        for row in same_case:
            several = sum(other.kernel == row.kernel for other in same_case) > 1
            name = (
                text.kernel_label(row.kernel, row.config)
                if several or {"tuned", "borrowed", "pinned"} & {*row.flags}
                else row.kernel
            )
            case = own[row.case] if row is same_case[0] and len(own) > 1 else ""
            stage = "" if row.stage == "run" else row.stage
            state = {switch: _state(row).get(switch, "") for switch in switches}
            lines.append({"case": case, "kernel": name, "stage": stage} | state | result_cells(row, stats))
    notes = messages(rows, lambda row: own[row.case] if len(own) > 1 else shared)
    return Table(f"{rows[0].workload} {shared}".strip(), lines, notes)


def run_sections(rows: Sequence[Row], stats: bool) -> Iterator[Table]:
    for same_run in grouped(rows, lambda row: (row.run_id, environment(row, with_threads=False))):
        switches = _differing_switches(same_run)
        yield Table(environment(same_run[0], "threads" not in switches))
        for same_workload in grouped(same_run, lambda row: row.workload):
            yield _workload_section(same_workload, stats, switches)
    yield from explanation_tables(rows)
    yield from legend(rows)
