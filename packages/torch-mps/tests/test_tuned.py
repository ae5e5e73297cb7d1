"""The shared fast algorithms, in torch. The sizes are too small for the defaults to choose them."""

import pytest

import kernelmark_mps.kernels  # noqa: F401
from kernelmark.registry import KERNELS
from kernelmark.run.worker.checking import first_check
from kernelmark.workloads import DecayAttention, NewtonSchulz


@pytest.fixture
def error_of(backend, active_case):
    def check(case, name, **config):
        kernel = KERNELS["torch-mps", case.workload, name]
        parity = first_check(active_case(backend, case), 0, kernel, config, False).parity
        assert parity.problem is None
        return parity.rel_error

    return check


@pytest.mark.parametrize("schedule", ["single", "paired", "gram"])
@pytest.mark.parametrize("params", [{}, {"batch": 2, "layout": "sliced"}], ids=str)
def test_newton_schulz_in_float32(error_of, schedule, params):
    assert error_of(NewtonSchulz(rows=90, cols=41, **params), "tuned", panel=16, schedule=schedule) < 2e-5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bits_are_as_accurate_as_the_plain_form(error_of, dtype):
    case = NewtonSchulz(rows=72, cols=136, dtype=dtype)
    plain = error_of(case, "eager")
    assert error_of(case, "tuned", panel=18) <= 1.05 * plain  # the same roundings, after sums in another order
    assert error_of(case, "tuned", panel=24, schedule="gram") < plain / 2

    case = DecayAttention(time=75, latent=32, embd=16, heads=3, value_heads=1, dtype=dtype)
    assert error_of(case, "tuned", chunk=8) < error_of(case, "eager")
