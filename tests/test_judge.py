"""The judge, on arrays of any rank."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelmark.measure.deviation import percent
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads.precision import rounded
from kernelmark.workloads.reference import Reference

LIMIT = 3 * 2**-8


def truth(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape))


def problem(values, expected, limit=LIMIT, **fields):
    reference = Reference(shape=expected.shape, values=expected, **fields)
    return judge([Output(np.asarray(values), "bfloat16")], [reference], "bfloat16", limit).problem


@given(st.lists(st.integers(1, 9), max_size=5), st.integers(0, 999))
def test_rounding_passes_and_zeros_fail_at_any_rank(shape, seed):
    expected = truth(*shape, seed=seed)
    assert problem(rounded(expected.ravel(), "bfloat16").reshape(shape), expected) is None
    assert "relative error 100%" in problem(0 * expected, expected)


def test_an_empty_output_has_only_its_shape_to_get_wrong():
    assert problem(np.zeros((0, 3)), truth(0, 3)) is None
    assert "shape" in problem(np.zeros((3, 0)), truth(0, 3))


@pytest.mark.parametrize(
    ("where", "factor", "words"),
    [
        (np.s_[3, 70], 0.9, "at head 3, query 70 has relative error"),
        (np.s_[..., 99], 0.93, "at column 99 has relative error"),
        (np.s_[5], 1.02, "at head 5 is 2% too large on average"),
        (np.s_[..., 99], 0.97, "at column 99 is 2.6% too small on average"),
        (np.s_[:], 1.008, "output is 0.8% too large on average, limit 0.59%"),
        (np.s_[1, 2, 3], 0.7, "at head 1, query 2, column 3 has relative error 30%"),
    ],
)
def test_a_fault_that_the_average_hides_is_found_and_named(where, factor, words):
    expected = truth(8, 100, 128)
    expected[1, 2, 3] = 1.5
    values = expected.copy()
    values[where] *= factor
    assert words in problem(values, expected, axes=("head", "query", "column"))


def test_a_few_values_may_all_be_rounded_one_way():
    assert problem((1 + 0.9 * LIMIT) * truth(6), truth(6)) is None


def test_a_value_that_cancels_is_judged_by_its_neighbours():
    expected = truth(200, 400)
    expected[:, 7] *= 1000
    expected[5, 7] = 0
    assert problem(expected + 0.01 * expected.std(0) * np.sign(truth(200, 400, seed=1)), expected) is None


def test_each_output_has_its_own_dtype_and_limit():
    scores, indices = truth(50), np.arange(1000, 1050)
    references = [
        Reference(shape=(50,), values=scores),
        Reference(name="indices", output=1, shape=(50,), values=indices, dtype="int64", limit=0.0),
    ]

    def verdict(second, dtype):
        return judge([Output(scores * 1.001, "float16"), Output(second, dtype)], references, "float16", 0.01).problem

    assert verdict(indices, "int64") is None
    assert verdict(indices, "int32") == "indices has dtype int32, not int64"
    assert verdict(indices + (indices == 1007), "int64").startswith("indices has 1 wrong value")


def test_an_infinite_answer_must_be_matched():
    expected = np.array([1.0, -np.inf, 2.0])
    assert problem(expected, expected) is None
    assert "lacks 1 NaN or infinite values, first at [1]" in problem([1, -1e30, 2], expected)
    assert "has 1 NaN" in problem([np.nan, -np.inf, 2], expected)


def test_errors_are_plain_percentages():
    assert list(map(percent, (1, 2e-5, 0.01171875, 5.23, 1e100))) == [
        "100%",
        "0.002%",
        "1.2%",
        "520%",
        "over 1,000,000%",
    ]
