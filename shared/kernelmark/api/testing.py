"""A registered kernel's checks as pytest tests, one for each case."""

import atexit
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from kernelmark.api.comparing import require_right
from kernelmark.errors import UsageError
from kernelmark.run.control.benchmark import run_case
from kernelmark.run.control.pool import LocalPool
from kernelmark.run.control.starting import plan_run
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.cases import Task
from kernelmark.run.record.listener import Listener
from kernelmark.run.record.rows import Stamp
from kernelmark.run.request import Request


def as_tests(request: Request) -> Callable[[Task], None]:
    """A test function that checks the request's kernels, untimed. Assign it to a name that starts with `test_`.

    The kernels are those that the request names, or else those that it loads. They run in one worker, so a crash or a
    hang fails one test. A case that all of them decline is skipped.
    """
    import pytest

    with closing(LocalPool(Supervisor(Worker(request)))) as pool:  # collecting the tests must not hold the device
        plan = plan_run(request, pool, Listener())
    kernels = request.kernels or [kernel.name for kernel in plan.info.kernels if kernel.loaded]
    if not kernels:
        raise UsageError("as_tests needs kernels to check; give the request load= or kernels=")
    supervisor = Supervisor(Worker(replace(request, kernels=kernels)))
    atexit.register(supervisor.close)

    @pytest.mark.parametrize("task", plan.tasks, ids=lambda task: f"{task.case.workload}-{task.case.name}")
    def test(task: Task) -> None:
        __tracebackhide__ = True
        rows = run_case(supervisor, replace(task, check_only=True), Stamp.unstored(request))
        for row in rows:
            if row.failed:
                require_right(row)
        reasons = "; ".join(dict.fromkeys(row.message for row in rows if row.message))
        if any("known-fault" in row.flags for row in rows):
            pytest.xfail(reasons)
        if not any(row.status == "checked" for row in rows):
            pytest.skip(reasons)

    return test
