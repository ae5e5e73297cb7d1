import os
import subprocess
import sys

import pytest

os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")  # before JAX is imported, here or in a worker
for name in ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_NUM_CPU_DEVICES"):
    os.environ.pop(name, None)
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # compiling is most of these tests' time


@pytest.fixture(scope="session")
def backend():
    from kernelmark.backend import Settings
    from kernelmark_tpu.device import Jax

    return Jax(Settings(device="cpu"))


@pytest.fixture
def parity(backend):
    """Judge a plan on a case, by the oracle and the limit that a run uses."""
    from kernelmark.measure.parity import Output, judge

    def check(case, plan):
        tensors = case.inputs(0)
        arrays = list(map(backend.upload, tensors))
        result = case.binder(plan, backend)(*arrays)()
        outputs = [Output(*backend.download(array)) for array in (result if isinstance(result, tuple) else [result])]
        return judge(outputs, case.oracle(tensors), case.dtype, case.limit(case.dtype))

    return check


@pytest.fixture
def start(tmp_path):
    """Start the command line in a scratch folder."""
    started = []

    def popen(*arguments, **environment):
        command = [sys.executable, "-m", "kernelmark", *arguments, "--backend", "jax-tpu"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, **pipes))
        return started[-1]

    yield popen
    for process in started:
        process.kill()
        process.wait()
