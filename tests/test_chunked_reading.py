"""Large arrays are read in chunks, which must change no result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.operations import variations
from kernelmark.workloads.precision import CHUNK, typical_size
from kernelmark.workloads.tensor import whole

LONG = 2 * CHUNK + 5


@given(st.integers(0, LONG - 1), st.sampled_from([np.nan, np.inf, 1e30]))
def test_the_typical_size_is_that_of_all_the_finite_values(place, odd_one):
    values = np.linspace(-1, 3, LONG, dtype=np.float32)
    values[place] = odd_one
    finite = values[np.isfinite(values)].astype(np.float64)
    assert typical_size(values) == pytest.approx(np.sqrt(np.mean(finite**2)))


@given(st.integers(3, LONG - 1))
def test_a_fourth_value_anywhere_turns_labels_into_measurements(place):
    values = np.resize(np.float32([-1, 0, 1]), LONG)
    assert not variations.is_measurement(values)
    values[place] = 0.5
    assert variations.is_measurement(values)


def test_signed_values_keep_a_symmetry_that_spans_chunks():
    half = np.random.default_rng(0).random((400, 400), np.float32)
    new = variations.signed((half + half.T).T, np.random.default_rng(1))
    assert np.array_equal(new, new.T)
    assert np.mean(new < 0) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_tensor_never_shares_its_callers_memory(dtype):
    values = np.ones((3, 3), np.float32)
    assert not np.shares_memory(whole("x", values, dtype).values, values)
    assert values.flags.writeable
