import json
import os
import subprocess
import sys

import pytest

from kernelmark.backend import Settings
from kernelmark.errors import UsageError
from kernelmark.measure.parity import Output, judge
from kernelmark.registry import KERNELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def open_adapter(device):
    """A machine without the adapter may skip its tests; CI may not."""
    from kernelmark_wgpu import attention, decay, gram, peer  # noqa: F401
    from kernelmark_wgpu.device import WebGPU

    try:
        opened = WebGPU(Settings(device=device, timer="host"))
        missing = opened.device.notice if opened.device.driver.startswith("OpenGL") else None
    except UsageError as error:
        missing = str(error)
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(missing)
    return opened


@pytest.fixture(scope="session")
def backend():
    """The GPU where there is one, and otherwise the software adapter."""
    from kernelmark_wgpu import adapter

    return open_adapter("gpu" if adapter.candidates(adapter.available(), software=False) else "cpu")


@pytest.fixture(scope="session")
def software(backend):
    """For tests that need timestamps which are known to work, and to tick once a nanosecond."""
    return backend if backend.software else open_adapter("cpu")


@pytest.fixture(scope="session")
def check(backend):
    """Run a kernel into an output full of NaN, and return what the oracle has against it."""

    def run(case, name, **chosen):
        kernel = KERNELS["wgpu", case.workload, name]
        config = kernel.complete(case, backend, chosen)
        assert not kernel.ask(kernel.illegal, case, backend, config)
        backend.admit(case)
        tensors = case.inputs(1)
        call = kernel.plan(case, backend, config).bind(*map(backend.upload, tensors))
        backend.poison(call())
        output = Output(*backend.download(call()))
        return judge([output], case.oracle(tensors), case.dtype, case.limit(case.dtype)).problem

    return run


@pytest.fixture
def command(backend, tmp_path):
    def run(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "kernelmark", *arguments, "--backend=wgpu", f"--out={tmp_path}", "--format=json"],
            env=os.environ | {"KERNELMARK_TUNED": str(tmp_path / "tuned")} | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        done.rows = json.loads(done.stdout or "[]")
        return done

    return run
