"""Each limit on an output's error, alone: an error just within it passes, and one just beyond it fails."""

import numpy as np
import pytest

from kernelmark.measure.deviation import Deviation
from kernelmark.measure.parity import Output, judge
from kernelmark.workloads.reference import Reference

LIMIT = 0.01


def problem(values, expected, **fields):
    return Deviation(values, expected, Reference(shape=expected.shape, values=expected, **fields)).problem(LIMIT)


def checkerboard(shape):
    """Errors with these signs have no bias."""
    return (-1.0) ** np.indices(shape).sum(axis=0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("shape", "where", "allowance", "words"),
    [
        ((32, 32), np.s_[:], 1, "has relative error"),
        ((4, 4), np.s_[:], 2, "has relative error"),
        ((), (), 4, "has relative error"),
        ((8, 8, 16), np.s_[3, 5], 4, "at row [3, 5]"),
        ((32, 4, 8), np.s_[3], 4, "at row [3, "),
        ((32, 32), np.s_[:, 5], 4, "at index 5 of axis 1"),
        ((32, 32), np.s_[3, 4], 8, "at [3, 4]"),
        ((1024,), np.s_[3], 8, "at [3]"),
    ],
    ids=["whole", "few values", "scalar", "row", "matrix", "column", "value", "value of a vector"],
)
def test_each_part_has_its_allowance(scale, shape, where, allowance, words):
    expected, error = np.full(shape, scale), np.zeros(shape)
    error[where] = scale * allowance * LIMIT * checkerboard(shape)[where]
    assert problem(expected + 0.95 * error, expected) is None
    assert problem(expected + 1.05 * error, expected).startswith(words)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("where", "allowance"), [(np.s_[:], 0.5), (np.s_[2], 1), (np.s_[..., 2], 1)], ids=["whole", "matrix", "column"]
)
def test_a_bias_has_a_tighter_limit(scale, sign, where, allowance):
    expected, error = np.full((8, 64, 16), scale), np.zeros((8, 64, 16))
    error[where] = sign * scale * allowance * LIMIT
    assert problem(expected + 0.95 * error, expected) is None
    assert ("too large" if sign > 0 else "too small") in problem(expected + 1.35 * error, expected)


@pytest.mark.parametrize(("shape", "where", "bias"), [((100,), np.s_[:], 0.5), ((100, 16), np.s_[:, 2], 1)])
def test_a_bias_that_chance_explains_passes(shape, where, bias):
    """Chance may give a hundred errors a bias of half their size, so the limit is doubled."""
    expected, error = np.full(shape, 3.0), np.zeros(shape)
    error[where] = 3 * 2 * bias * LIMIT
    assert problem(expected + 0.95 * error, expected) is None
    assert "on average" in problem(expected + 1.05 * error, expected)


def test_a_slice_of_few_rows_may_share_one_rounding():
    expected = np.ones((16, 63, 8))
    values = expected.copy()
    values[2] += 3 * LIMIT
    assert problem(values, expected) is None


@pytest.mark.parametrize("large", [np.s_[3], np.s_[:, 4], np.s_[3, 4]], ids=["row", "column", "value"])
def test_a_large_part_is_judged_by_its_own_size(large):
    expected = np.ones((256, 256))
    expected[large] = 100
    values = expected.copy()
    values[3, 4] += 2
    assert problem(values, expected) is None


def test_a_row_that_cancels_is_judged_by_half_its_typical_norm():
    zeros, error = np.zeros((16, 16)), 5 * LIMIT * checkerboard((16, 16))
    assert problem(0.95 * error, zeros, typical_norm=40) is None
    assert problem(1.05 * error, zeros, typical_norm=40)
    assert problem(1e-30 * error, zeros)


def test_one_random_direction_or_one_place_among_sampled_rows_means_nothing():
    expected = np.ones((64, 32, 16))
    direction, place = expected.copy(), expected.copy()
    direction[0, :, 2] += 10 * LIMIT
    place[:, 2] += 3 * LIMIT
    assert problem(direction, expected)
    assert problem(direction, expected, axes=("head", "row", None)) is None
    assert problem(place, expected)
    assert problem(place, expected, locate=lambda index: index) is None


def test_a_sampled_row_is_named_by_its_place_in_the_output():
    expected = np.ones((64, 16))
    values = expected.copy()
    values[3] += 5 * LIMIT
    assert problem(values, expected, locate=lambda index: (100 * index[0],)).startswith("at row [300]")


def test_chance_counts_for_no_more_in_a_small_column_than_in_a_typical_one():
    expected = np.ones((256, 16))
    expected[:, 2] = 0.5
    values = expected.copy()
    values[:, 2] += 3 * LIMIT
    assert "at index 2 of axis 1 is 1.6% too large" in problem(values, expected)


def judged(values, expected, **fields):
    reference = Reference(**{"shape": values.shape, "values": expected} | fields)
    return judge([Output(values, "float32")], [reference], "float32", LIMIT)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_reported_errors(sign):
    expected = np.full((4, 4), 2.0)
    values = expected.copy()
    values[1, 2] += sign * 0.04
    found = judged(values, expected)
    assert (found.max_error, found.rmse, found.rel_error, found.row_error) == pytest.approx((0.04, 0.01, 0.005, 0.01))
    assert found.rows_checked == 4
    derived = judged(values, expected, derived=True)
    assert (derived.max_error, derived.rmse) == (None, None)


def test_nan_must_stand_just_where_the_answer_has_it():
    expected = np.array([1, np.nan, np.inf])
    assert judged(expected, expected).problem is None
    for values in ([1, 0, np.inf], [1, np.nan, np.nan], [1, np.nan, -np.inf], [2, np.nan, np.inf]):
        assert judged(np.array(values), expected).problem


def test_nan_outside_the_view_is_a_fault_unless_the_kernel_keeps_that_part():
    values, view = np.array([1, np.nan]), {"observe": lambda output: output[:1]}
    assert "unwritten" in judged(values, np.ones(1), **view).problem
    assert judged(values, np.ones(1), rewritten=np.array([True, False]), **view).problem is None


def test_a_view_that_is_not_finite_is_a_fault():
    assert "can't be measured" in judged(np.ones(2), np.ones(2), observe=lambda output: np.nan * output).problem


def test_an_optional_output_may_be_left_out_but_is_judged_if_it_is_there():
    right, wrong = Output(np.ones(4), "float32"), Output(np.zeros(4), "float32")
    references = [Reference(shape=(4,), values=np.ones(4), output=place, optional=place == 1) for place in (0, 1)]
    returned = ([right], [right, right], [right, wrong], [], [right] * 3)
    passed = [judge(outputs, references, "float32", LIMIT).problem is None for outputs in returned]
    assert passed == [True, True, False, False, False]
