"""The shared fast algorithms, as graphs. The sizes are too small for the defaults to choose them."""

import pytest

from kernelmark.workloads import DecayAttention, NewtonSchulz


@pytest.mark.parametrize("schedule", ["single", "paired", "gram"])
@pytest.mark.parametrize("params", [{}, {"batch": 2, "layout": "sliced"}, {"dtype": "float16"}], ids=str)
def test_newton_schulz(problem_of, schedule, params):
    assert problem_of("tuned", NewtonSchulz(rows=90, cols=41, **params), panel=16, schedule=schedule) is None


@pytest.mark.parametrize("params", [{"decay": 1.0}, {"value_heads": 1}, {"dtype": "float16"}], ids=str)
def test_decay_attention(problem_of, params):
    case = DecayAttention(time=75, latent=9, embd=5, batch=2, heads=3, **params)
    assert problem_of("tuned", case, chunk=8) is None
