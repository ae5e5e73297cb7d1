"""What `list` and `doctor` find."""

from contextlib import closing
from dataclasses import Field, asdict
from typing import Any, Literal, get_args, get_origin

from kernelmark.backend import PACKAGES, ecosystems, how_to_get
from kernelmark.errors import UsageError
from kernelmark.results import text
from kernelmark.results.table import Table
from kernelmark.run.control.worker_life import Worker
from kernelmark.run.request import Request
from kernelmark.workloads import workloads_of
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
        kernels = worker.fetch_info().kernels
    return [
        {
            "workload": name,
            "formula": workload.__doc__,
            "parameters": [_parameter(field) for field in workload.parameters()],
            "suites": {suite: len(cases) for suite, cases in workload.suites.items()},
            "backend": request.backend,
            "kernels": [asdict(kernel) for kernel in kernels if kernel.workload == name],
        }
        for name, workload in workloads_of(worker.ecosystem).items()
    ]


def workload_section(record: Record) -> Table:
    suites = ", ".join(f"{suite} ({count})" for suite, count in record["suites"].items())
    kernels = ", ".join(
        kernel["name"] + " (baseline)" * kernel["baseline"] + f" [{', '.join(kernel['options'])}]".removesuffix(" []")
        for kernel in record["kernels"]
    )
    notes = [f"suites (cases): {suites}", f"{record['backend']} kernels [options]: {kernels or 'none'}"]
    return Table(f"{record['workload']}: {record['formula']}", record["parameters"], notes)


def _examine(name: str) -> Record:
    try:
        with closing(Worker(Request(backend=name))) as worker:
            found = worker.fetch_info()
    except UsageError as error:
        return {"backend": name, "status": "broken", "advice": str(error)}
    facts = {"device": asdict(found.device), "timer": found.timer, "host_memory": found.host_memory}
    return {"backend": name, "status": "ready", "advice": found.device.notice} | facts


def backend_records() -> list[Record]:
    installed = ecosystems()
    missing = [name for name in PACKAGES if name not in installed]
    return [
        *map(_examine, installed),
        *({"backend": n, "status": "not installed", "advice": how_to_get(n)} for n in missing),
    ]


def backend_section(record: Record) -> Table:
    notes = []
    if device := record.get("device"):
        memory = text.size(device["memory"] or record["host_memory"])
        notes += [
            f"{device['name']} ({device['kind']}), {memory} available, {record['timer']} timer",
            ", ".join(filter(None, [device["driver"], *(f"{k} {v}" for k, v in device["versions"].items())])),
        ]
    return Table(f"{record['backend']}: {record['status']}", notes=[*notes, *filter(None, [record["advice"]])])
