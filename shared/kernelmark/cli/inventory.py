"""What `list` and `doctor` find."""

from collections import Counter
from contextlib import closing
from dataclasses import Field, asdict
from typing import Any, Literal, get_args, get_origin

from kernelmark.backend import PACKAGES, ecosystems, how_to_get
from kernelmark.errors import UsageError
from kernelmark.measure.contract import failures
from kernelmark.results import text
from kernelmark.results.table import Table
from kernelmark.run.control.doctor import check_device, fit_to_share
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.plan.run_plan import known_workloads
from kernelmark.run.protocol import WorkerInfo
from kernelmark.run.record.listener import Listener
from kernelmark.run.request import Request
from kernelmark.workloads.parameters import Derived, spell

Record = dict[str, Any]


def _parameter(field: Field[Any]) -> dict[str, str]:
    about, when = field.metadata["about"], field.metadata["when"]
    return {
        "parameter": field.name,
        "default": field.default.text if isinstance(field.default, Derived) else spell(field.default),
        "choices": ", ".join(get_args(field.type)) if get_origin(field.type) is Literal else "",
        "meaning": f"{about} (with {'='.join(when)})" if when else about,
    }


def workload_records(request: Request) -> list[Record]:
    with closing(Worker(request)) as worker:
        info = worker.fetch_info()
    return [
        {
            "workload": name,
            "formula": workload.__doc__,
            "parameters": [_parameter(field) for field in workload.parameters()],
            "suites": {suite: len(cases) for suite, cases in workload.suites.items()},
            "backend": request.backend,
            "kernels": [asdict(kernel) for kernel in info.kernels if kernel.workload == name],
        }
        for name, workload in known_workloads(request, info).items()
    ]


def workload_section(record: Record) -> Table:
    suites = ", ".join(f"{suite} ({count})" for suite, count in record["suites"].items())
    kernels = ", ".join(
        kernel["name"] + " (baseline)" * kernel["baseline"] + f" [{', '.join(kernel['options'])}]".removesuffix(" []")
        for kernel in record["kernels"]
    )
    notes = [f"suites (cases): {suites}", f"{record['backend']} kernels [options]: {kernels or 'none'}"]
    return Table(f"{record['workload']}: {record['formula']}", record["parameters"], notes)


def _broken(request: Request, error: UsageError) -> Record:
    return {"backend": request.backend, "status": "broken", "advice": fit_to_share(str(error))}


def _opened(request: Request, status: str, info: WorkerInfo) -> Record:
    notice = info.device.notice and fit_to_share(info.device.notice)
    return {
        "backend": request.backend,
        "status": status,
        "advice": notice,
        "device": asdict(info.device) | {"notice": notice},
        "timer": info.timer,
        "cache": info.cache,
        "platform": info.platform,
        "host_memory": info.host_memory,
    }


def backend_record(request: Request) -> Record:
    try:
        with closing(Worker(request)) as worker:
            return _opened(request, "ready", worker.fetch_info())
    except UsageError as error:
        return _broken(request, error)


def checked_record(request: Request, listener: Listener) -> Record:
    try:
        info, findings = check_device(request, listener)
    except UsageError as error:
        return _broken(request, error)
    status = "failed" if failures(findings) else "passed"
    return _opened(request, status, info) | {"checks": list(map(asdict, findings))}


def missing_records() -> list[Record]:
    missing = [name for name in PACKAGES if name not in ecosystems()]
    return [{"backend": name, "status": "not installed", "advice": how_to_get(name)} for name in missing]


def backend_section(record: Record) -> Table:
    notes = []
    if device := record.get("device"):
        memory = text.size(device["memory"] or record["host_memory"])
        versions = [f"{name} {version}" for name, version in device["versions"].items()]
        timing = f"{record['timer']} timer, {record['cache']} cache"
        notes += [
            f"{device['name']} ({device['kind']}), {memory} available, {timing}",
            ", ".join(filter(None, [record["platform"], device["driver"], *versions])),
        ]
    if record["advice"]:
        notes.append(record["advice"])

    checks = record.get("checks", [])
    counts = Counter(check["status"] for check in checks)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    title = f"{record['backend']}: {record['status']}" + (f" ({tally})" if tally else "")
    return Table(title, checks, notes)
