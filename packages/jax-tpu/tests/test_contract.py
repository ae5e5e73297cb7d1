"""The contract that every backend keeps. These tests stay on the CPU; `kernelmark doctor --check` tries a TPU."""

import kernelmark_tpu.xla  # noqa: F401
from kernelmark.measure.contract import check_backend, require_kept
from kernelmark_tpu.device import Jax


def test_the_backend_keeps_the_contract(backend):
    require_kept(check_backend(backend, "jax-tpu", Jax, "cpu"))
