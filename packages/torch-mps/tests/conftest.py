import os
import tempfile

import pytest

from kernelmark.backend import Settings
from kernelmark.registry import KERNELS
from kernelmark.run.bench import Bench
from kernelmark.run.protocol import MARKER_SIZE, Marker
from kernelmark_mps import ECOSYSTEM

os.environ.update(ECOSYSTEM.environment)  # before torch loads, as in a worker


@pytest.fixture(scope="session")
def backend():
    """MPS on a Mac, and the CPU elsewhere."""
    from kernelmark_mps.backend import open_backend

    return open_backend(Settings())


@pytest.fixture(scope="session")
def bench_for():
    """`bench_for(backend, case)` is the worker's own checker and timer, in this process."""
    with tempfile.TemporaryFile() as file:
        file.truncate(MARKER_SIZE)
        yield lambda backend, case: Bench(backend, Marker(file.fileno()), case)


@pytest.fixture(scope="session")
def check(backend, bench_for):
    """`check(case, name)` gives the columns of a shipped kernel's row, and its `problem`."""
    import kernelmark_mps.kernels  # noqa: F401

    return lambda case, name: bench_for(backend, case).check(0, KERNELS["torch-mps", case.workload, name], {}, True)
