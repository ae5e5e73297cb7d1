"""`kernelmark.compare` and `kernelmark.check`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernelmark.api.callers_backend import borrowed_backend
from kernelmark.api.example_case import Function, example_case
from kernelmark.api.inline import InlineSupervisor
from kernelmark.api.rows import Rows
from kernelmark.errors import Unjudgeable, Unsupported, UsageError
from kernelmark.registry import Plan
from kernelmark.results.explanation import explanation
from kernelmark.results.row import Row
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.sequence import USUAL, Procedure, until_settled
from kernelmark.run.plan.cases import Task
from kernelmark.run.plan.run_plan import RunPlan
from kernelmark.run.record.journal import recording
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request

# The caller has been using this CPU, so its clocks have risen. A kernel that keeps getting faster still gets longer.
_ON_A_CPU = Procedure(partial(until_settled, warm_up_s=0.06))


def _name(function: Function | None, otherwise: str) -> str:
    if isinstance(owner := getattr(function, "__self__", None), type):  # such as an autograd function's `apply`
        return owner.__name__
    name = getattr(function, "__name__", type(function).__name__)
    return name if function and name.isidentifier() else otherwise  # a lambda has none


def _plan(name: str, function: Function | Plan) -> Plan:
    if isinstance(function, Plan):
        return function
    if not callable(function):
        raise UsageError(f"{name} must be a function or a module, not {type(function).__name__}")
    return Plan(function)


def _require_arguments(args: Any, kwargs: Any) -> None:
    if not isinstance(args, tuple | list):
        raise UsageError("args takes a tuple of the arguments, as in args=(x,)")
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise UsageError('kwargs takes the keyword arguments by name, as in kwargs={"is_causal": True}')


def compare(
    functions: Mapping[str, Function | Plan],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool = False,
    written: Collection[str | int] = (),
    ties: Function | None = None,
    name: str | None = None,
    out: Path | str | None = None,
    label: str | None = None,
) -> Rows:
    """Check functions against the first of them, and time the right ones beside it. Returns a row for each.

    `args` and `kwargs` hold NumPy, torch or JAX arrays and any other values. `written` names the arguments that a
    function may overwrite. `ties(output, *args, **kwargs)` turns an integer output into what must agree. The rows are
    stored only if `out` names a folder, and `name` is then their workload.
    """
    kwargs = {} if kwargs is None else kwargs
    _require_arguments(args, kwargs)
    if not isinstance(functions, Mapping) or not functions:
        raise UsageError('compare takes the functions by name, as in {"reference": f, "mine": g}')
    plans = {str(own): _plan(own, function) for own, function in functions.items()}
    reference = next(iter(plans.values())).call
    if reference is None:
        raise UsageError("the first function is the reference, so it can't be a Plan that binds")

    with borrowed_backend([args, kwargs], [plan.call or plan.bind for plan in plans.values()]) as borrowed:
        workload = name or _name(reference, "operation")
        case = example_case(
            borrowed.backend, workload, reference, args, kwargs, backward=backward, written=written, ties=ties
        )
        request, task = Request(backend=borrowed.name, label=label), Task(case)
        with closing(InlineSupervisor(request, borrowed, case, plans)) as supervisor:
            procedure = _ON_A_CPU if borrowed.backend.device.kind == "cpu" else USUAL
            if out is None:
                return Rows(run_case(supervisor, task, Stamp.unstored(request), procedure))
            plan = RunPlan(replace(request, out=out), supervisor.worker.fetch_info(), [task])
            with recording(plan, Listener(), "compare", supervisor.worker.agree, sides=[]) as (journal, stamp):
                journal.add(run_case(supervisor, task, stamp, procedure))
            return Rows(journal.rows)


def check(
    function: Function | Plan,
    *,
    reference: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = False,
    written: Collection[str | int] = (),
    ties: Function | None = None,
) -> None:
    """Raise `AssertionError`, with the diagnosis, unless a function agrees with its reference.

    Raises `Unsupported` where the reference can't tell right from wrong. The options are those of `compare`.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    kwargs = {} if kwargs is None else kwargs
    _require_arguments(args, kwargs)
    plan = _plan("the function", function)
    _plan("reference", reference)
    with borrowed_backend([args, kwargs], [reference, plan.call or plan.bind]) as borrowed:
        workload = _name(reference, "operation")
        case = example_case(
            borrowed.backend, workload, reference, args, kwargs, backward=backward, written=written, ties=ties
        )
        request, plans = Request(backend=borrowed.name), {_name(plan.call, "the function"): plan}
        with closing(InlineSupervisor(request, borrowed, case, plans)) as supervisor:
            (row,) = run_case(supervisor, Task(case, check_only=True), Stamp.unstored(request))
    require_right(row, supervisor.last_error)


def require_right(row: Row, error: BaseException | None = None) -> None:
    """`error` is the exception behind the row, where it was raised in this process."""
    __tracebackhide__ = True
    if row.status in ("ok", "checked"):
        return
    if row.status in ("unsupported", "oom") or isinstance(error, Unjudgeable):
        raise Unsupported(row.message) from getattr(error, "__cause__", None)
    raise AssertionError(explanation(row)) from error
