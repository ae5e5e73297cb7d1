"""The contract that every backend keeps, on the accelerator where there is one."""

from importlib import import_module

from kernelmark.backend import Settings
from kernelmark.measure.contract import check_backend, require_kept
from kernelmark_cuda import ECOSYSTEM
from kernelmark_cuda.backend import open_backend


def test_the_backend_keeps_the_contract():
    backend = open_backend(Settings())
    import_module(ECOSYSTEM.kernels[0])
    require_kept(check_backend(backend, ECOSYSTEM.name, open_backend, "auto"))
