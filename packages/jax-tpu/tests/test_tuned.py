"""The shared fast algorithms, under `jax.jit`. The sizes are too small for the defaults to choose them."""

import pytest

from kernelmark.workloads import DecayAttention, NewtonSchulz
from kernelmark_tpu import tuned
from kernelmark_tpu.xla import xla


@pytest.mark.parametrize("schedule", ["paired", "gram"])
def test_newton_schulz_in_float32(backend, parity, schedule):
    case = NewtonSchulz(rows=90, cols=41, batch=2)
    assert parity(case, tuned.newton_schulz(case, backend, 24, schedule)).problem is None


@pytest.mark.parametrize(
    ("case", "set_up", "size"),
    [
        (NewtonSchulz(rows=72, cols=136, dtype="bfloat16"), tuned.newton_schulz, 18),
        (DecayAttention(time=75, latent=32, embd=16, heads=3, dtype="bfloat16"), tuned.decay_attention, 8),
    ],
)
def test_16_bits_are_at_least_as_accurate_as_the_plain_form(backend, parity, case, set_up, size):
    ours = parity(case, set_up(case, backend, size))
    assert ours.problem is None
    assert ours.rel_error <= parity(case, xla(case, backend)).rel_error
