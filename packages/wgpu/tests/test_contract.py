"""The contract that every backend keeps, on the accelerator where there is one."""

import pytest

from kernelmark.backend import Settings
from kernelmark.measure.contract import check_backend, require_kept
from kernelmark_wgpu.device import WebGPU


@pytest.mark.parametrize("timer", [None, "host"])
def test_the_backend_keeps_the_contract(backend, timer):
    kind = backend.device.kind
    require_kept(check_backend(WebGPU(Settings(device=kind, timer=timer)), "wgpu", WebGPU, kind))
