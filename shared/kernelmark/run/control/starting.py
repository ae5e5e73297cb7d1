"""How `run`, `ab` and `tune` all start: find the devices, ask one what it offers, and make the plan."""

import os

from kernelmark.errors import UsageError
from kernelmark.run.control.pool import LocalPool, Pool, run_once
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.own_process import refuse_kernels_left_behind
from kernelmark.run.plan.run_plan import RunPlan, make_plan, reject_early
from kernelmark.run.protocol import LOADING, WorkerInfo
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request


def open_pool(request: Request, listener: Listener) -> Pool:
    if request.load and os.environ.get(LOADING):  # each worker would start another, for ever
        raise UsageError('a kernel file can\'t start a run as it loads; put that under `if __name__ == "__main__":`')
    if request.scheduler is None:
        return LocalPool(Supervisor(Worker(request)))
    from kernelmark.run.control.dask_pool import DaskPool

    return DaskPool(request, listener.note)


def fetch_info(pool: Pool) -> WorkerInfo:
    return run_once(pool, lambda supervisor: supervisor.worker.fetch_info())


def plan_run(request: Request, pool: Pool, listener: Listener, dry: bool = False) -> RunPlan:
    reject_early(request)
    info = fetch_info(pool)
    refuse_kernels_left_behind(request, info.kernels)
    plan = make_plan(request, info, dry)
    if plan.info.device.notice:
        listener.note(plan.info.device.notice)
    return plan
