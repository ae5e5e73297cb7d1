"""How `run`, `ab` and `tune` all start: find the devices, ask one what it offers, and make the plan."""

from kernelmark.run.control.pool import LocalPool, Pool, run_once
from kernelmark.run.control.supervisor import Supervisor
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.run_plan import RunPlan, make_plan, reject_early
from kernelmark.run.protocol import WorkerInfo
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request


def open_pool(request: Request, listener: Listener) -> Pool:
    if request.scheduler is None:
        return LocalPool(Supervisor(Worker(request)))
    from kernelmark.run.control.dask_pool import DaskPool

    return DaskPool(request, listener.note)


def fetch_info(pool: Pool) -> WorkerInfo:
    return run_once(pool, lambda supervisor: supervisor.worker.fetch_info())


def plan_run(request: Request, pool: Pool, listener: Listener, dry: bool = False) -> RunPlan:
    reject_early(request)
    plan = make_plan(request, fetch_info(pool), dry)
    if plan.info.device.notice:
        listener.note(plan.info.device.notice)
    return plan
