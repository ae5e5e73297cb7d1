"""The commands that say what is here."""

import os
from typing import Annotated

from typer import Exit, Option

from kernelmark.cli.options import BackendOption, DeviceOption, Format, FormatOption, LoadOption, TimerOption
from kernelmark.errors import UsageError


def list_all(backend: BackendOption = "auto", load: LoadOption = None, style: FormatOption = Format.table) -> None:
    """List the workloads, with their parameters, suites and kernels."""
    from kernelmark.cli.document import show
    from kernelmark.cli.inventory import workload_records, workload_section
    from kernelmark.run.request import Request

    records = workload_records(Request(backend=backend, load=load or []))
    show(style, map(workload_section, records), records)


def doctor(
    check: Annotated[bool, Option("--check", help="Try the device, its timer and each shipped kernel.")] = False,
    backend: Annotated[str | None, Option(metavar="NAME", help="Default: each one.")] = None,
    device: DeviceOption = "auto",
    timer: TimerOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Show each backend's device and versions, and how to get what is missing."""
    from kernelmark.backend import ecosystems, find_ecosystem
    from kernelmark.cli.document import show
    from kernelmark.cli.inventory import backend_record, backend_section, checked_record, missing_records
    from kernelmark.cli.progress import terminal
    from kernelmark.run.request import Request

    if check:
        backend = backend or os.environ.get("KERNELMARK_BACKEND")
    if not backend and (device not in ("auto", "cpu") or timer):
        raise UsageError("--device and --timer differ between backends, so name one with --backend")
    names = [find_ecosystem(backend).name] if backend else list(ecosystems())
    requests = [Request(backend=name, device=device, timer=timer) for name in names]

    if check:
        with terminal(resumable=False) as listener:
            records = [checked_record(request, listener) for request in requests]
    else:
        records = [*map(backend_record, requests), *([] if backend else missing_records())]
    show(style, map(backend_section, records), records)
    if check:
        raise Exit(any(record["status"] != "passed" for record in records))
