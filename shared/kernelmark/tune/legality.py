"""Where a configuration may be used: what the kernel's hooks say, less wherever running it has proved them wrong."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from random import Random

from kernelmark.errors import UsageError
from kernelmark.results.row import Row
from kernelmark.results.text import kernel_label
from kernelmark.run.control.candidates import configure
from kernelmark.run.control.pool import Pool, run_once
from kernelmark.run.control.sequence import CHECK_ONLY
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.plan.candidate import Candidate
from kernelmark.run.protocol import CaseKey, Fault
from kernelmark.run.worker.legality.rules import compiled, only
from kernelmark.workloads import Case
from kernelmark.workloads.shapes import Shape, shape_of

_MOST_PROBES = 400
_RESIZINGS: list[Callable[[int], int]] = [
    *(lambda size: size + 1, lambda size: size - 1, lambda size: size * 3 // 2, lambda size: size * 3 // 4),
    *(lambda size: size * 2, lambda size: size * 4, lambda size: size * 64, lambda size: size * 64 + 1),
    *(lambda size: size // 2, lambda size: size // 4, lambda size: size // 16, lambda size: 1),
]


def _sizes(case: Case) -> list[str]:
    return [name for name, value in shape_of(case.params).items() if type(value) is int]


def _resized(case: Case, names: Sequence[str], resize: Callable[[int], int]) -> Iterator[Case]:
    """The case with all of these sizes changed, and then with each alone, wherever the workload allows it."""
    for changed in [names, *([name] for name in names)]:
        with suppress(UsageError):
            yield case.create(case.params | {name: resize(case.params[name]) for name in changed})


def probes(cases: Sequence[Case]) -> list[Case]:
    """Made-up cases around the measured ones. The hooks are asked about them, and no kernel runs."""
    found = {
        probe.name: probe for case in cases for resize in _RESIZINGS for probe in _resized(case, _sizes(case), resize)
    }
    return Random(0).sample(list(found.values()), min(len(found), _MOST_PROBES))


def _fault(supervisor: Supervisor, case: Case, candidate: Candidate) -> Fault | None:
    (outcome,) = supervisor.measure(case, [candidate], CHECK_ONLY)
    return outcome.fault


def odd_case(supervisor: Supervisor, cases: Sequence[Case]) -> Case | None:
    """A small case with sizes that are one off a measured case's, so that no tile is likely to divide them.

    The baseline must pass on it. Otherwise the operation itself may have no meaning at those sizes.
    """
    smallest = min(cases, key=lambda case: prod(max(case.params[name], 1) for name in _sizes(case)))
    sizes = _sizes(smallest)
    varied = [name for name in sizes if any(case.params.get(name) != smallest.params[name] for case in cases)]
    worker = supervisor.worker
    baselines = [k.name for k in worker.fetch_info().kernels if k.baseline and k.workload == smallest.workload]
    for case in _resized(smallest, varied or sizes, lambda size: size + 1):
        controls = configure(worker, case, baselines[0], [{}]) if baselines else []
        if not any(_fault(supervisor, case, control) for control in controls):
            return case
    return None


def _ask(supervisor: Supervisor, candidate: Candidate, cases: Sequence[Case]) -> str:
    worker, keys = supervisor.worker, [CaseKey(case.workload, case.params) for case in cases]
    try:
        return worker.connect().commands.legality(keys, candidate.kernel, candidate.config, list(worker.request.config))
    except Fault as fault:
        raise UsageError(f"can't tell where {candidate.kernel} is legal: {fault.message}") from fault


class Legality:
    """Rules, as Python expressions over `shape`, for the configurations of one kernel."""

    def __init__(self, pool: Pool, cases: Sequence[Case]) -> None:
        self._pool = pool
        self._cases = [*cases, *probes(cases)]
        self._measured = {case.name: case for case in cases}
        self._odd = run_once(pool, partial(odd_case, cases=cases))
        self._declared: dict[str, str] = {}
        self.shapes = [shape_of(case.params) for case in self._cases]  # the measured ones, and the probes
        self.notes: list[str] = []

    def declared(self, candidate: Candidate) -> str:
        """What the kernel's `illegal` and `space` allow."""
        if candidate.key not in self._declared:
            self._declared[candidate.key] = run_once(self._pool, partial(_ask, candidate=candidate, cases=self._cases))
        return self._declared[candidate.key]

    def trusted(self, candidate: Candidate, rows: Sequence[Row]) -> str:
        """The rule to export, given the configuration's own rows. It holds for each shape on which those passed."""
        rule = self.declared(candidate)
        allowed = compiled(rule)
        failed = [row for row in rows if row.status != "ok"]
        passed = {row.case: self._measured[row.case] for row in rows if row.case in self._measured}
        for row in failed:
            passed.pop(row.case, None)

        surprises = [f"{row.status} on {row.case}" for row in failed if allowed(shape_of(row.params))]
        if surprise := next(iter(surprises), None) or self._fails_on_odd_case(candidate, allowed):
            self.notes.append(
                f"{kernel_label(candidate.kernel, candidate.config)} is picked only for the shapes on which it passed. "
                f"The kernel's illegal= should rule out where it is {surprise}"
            )
            return only(passed.values())
        missed = [case for case in passed.values() if not allowed(shape_of(case.params))]
        if not missed:
            return rule
        return only(missed) if rule == "False" else f"{rule} or {only(missed)}"

    def _fails_on_odd_case(self, candidate: Candidate, allowed: Callable[[Shape], bool]) -> str | None:
        """A set-up may decline a shape, or a kernel drop a tail, without the hooks' knowledge."""
        case = self._odd
        if case is None or not allowed(shape_of(case.params)):
            return None
        fault = run_once(self._pool, partial(_fault, case=case, candidate=candidate))
        return f"{fault.status} on {case.name}: {fault.message}" if fault else None
