import os

import pytest

from kernelmark_ort import ECOSYSTEM

os.environ.update(ECOSYSTEM.environment, OMP_NUM_THREADS="1")  # before ONNX Runtime is imported


@pytest.fixture(scope="session")
def backend():
    from importlib import import_module

    from kernelmark.backend import Settings
    from kernelmark_ort.backend import open_backend

    for module in ECOSYSTEM.kernels:
        import_module(module)
    return open_backend(Settings(device="cpu"))


@pytest.fixture(scope="session")
def outputs_of(backend):
    """Run a kernel twice on a case's inputs. `built_for` is the case that it is told of, if that is another."""
    from kernelmark.measure.parity import Output
    from kernelmark.registry import KERNELS

    def run(name, case, built_for=None, **config):
        kernel, told = KERNELS["ort", case.workload, name], built_for or case
        plan = kernel.plan(told, backend, kernel.complete(told, backend, config))
        call = plan.bind(*map(backend.upload, case.inputs(0)[: len(told.inputs(0))]))
        call()
        values, dtypes = zip(*map(backend.download, call()), strict=True)
        return list(map(Output, plan.arrange(*values) if plan.arrange else values, dtypes))

    return run


@pytest.fixture(scope="session")
def problem_of(outputs_of):
    """What the oracle finds wrong with a kernel, if anything."""
    from kernelmark.measure.parity import judge

    def check(name, case, **options):
        outputs = outputs_of(name, case, **options)
        return judge(outputs, case.oracle(case.inputs(0)), case.dtype, case.limit(case.dtype)).problem

    return check
