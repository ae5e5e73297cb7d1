"""The commands that say what is here."""

from kernelmark.cli.options import BackendOption, Format, FormatOption, LoadOption


def list_all(backend: BackendOption = "numpy", load: LoadOption = None, style: FormatOption = Format.table) -> None:
    """List the workloads, with their parameters, suites and kernels."""
    from kernelmark.cli.document import show
    from kernelmark.cli.inventory import workload_records, workload_section
    from kernelmark.run.request import Request

    records = workload_records(Request(backend=backend, load=load or []))
    show(style, map(workload_section, records), records)


def doctor(style: FormatOption = Format.table) -> None:
    """Show each backend's device and versions, and how to get what is missing."""
    from kernelmark.cli.document import show
    from kernelmark.cli.inventory import backend_records, backend_section

    records = backend_records()
    show(style, map(backend_section, records), records)
