import os

import pytest

from kernelmark.backend import Settings
from kernelmark.registry import KERNELS
from kernelmark.run.marker import Marker
from kernelmark.run.worker.active_case import ActiveCase
from kernelmark.run.worker.checking import first_check
from kernelmark_mps import ECOSYSTEM

os.environ.update(ECOSYSTEM.environment)  # before torch loads, as in a worker


@pytest.fixture(scope="session")
def backend():
    """MPS on a Mac, and the CPU elsewhere."""
    from kernelmark_mps.backend import open_backend

    return open_backend(Settings())


@pytest.fixture(scope="session")
def active_case():
    """`active_case(backend, case)` is the worker's own state for a case, in this process."""
    return lambda backend, case: ActiveCase(backend, Marker(), case)


@pytest.fixture(scope="session")
def check(backend, active_case):
    """`check(case, name)` gives a shipped kernel's first check."""
    import kernelmark_mps.kernels  # noqa: F401

    return lambda case, name: first_check(
        active_case(backend, case), 0, KERNELS["torch-mps", case.workload, name], {}, True
    )
