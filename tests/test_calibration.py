"""How a user's reference sets its own limits, and which draws it is judged on."""

import numpy as np
import pytest

from kernelmark import Plan, Unsupported, check
from kernelmark.backend import Settings
from kernelmark.backends.numpy.device import NumPy
from kernelmark.operations import limits
from kernelmark.operations.answer import Expectation
from kernelmark.operations.operation import Argument, Operation
from kernelmark.operations.study import HEAVY_EDGES, LARGE, SIGNED, Study
from kernelmark.workloads.precision import ROUNDOFF
from kernelmark.workloads.reference import Reference

BACKEND = NumPy(Settings())
SIGNS = (-1.0) ** np.arange(256)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def expectation(values, limit):
    values = np.asarray(values)
    return Expectation(Reference(shape=values.shape, values=values), limit)


def study(reference, values=lambda x: x, shape=(16, 16), dtype="float32", varied=True, backward=False):
    """Of a reference with one argument, whose own values are a function of normal ones."""
    operation = Operation(
        reference=reference,
        backend=BACKEND,
        arguments=[Argument(name="x", dtype=dtype, varied=varied)],
        values=lambda seed: [values(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)],
    )
    return Study(operation, dtype, seed=0, backward=backward)


def limit_on(found, draw, kernel_limit=0):
    return found.answer(draw).expectations[0].reference.limit_given(kernel_limit)


def passes(kernel, reference, *args, **options):
    try:
        check(kernel, reference=reference, args=args, **options)
    except AssertionError:
        return False
    return True


def test_the_limit_is_three_times_the_references_error_and_never_below_the_least():
    truth = np.ones(256)
    assert limits.calibrated(truth + 1e-3 * SIGNS, truth, least=1e-6) == pytest.approx(3e-3)
    assert limits.calibrated(truth, truth, least=1e-6) == pytest.approx(1e-6)
    assert limits.calibrated(truth[:0], truth[:0], least=1e-6) == 1e-6
    assert limits.least_limit("float8_e4m3fn", terms=1000) == ROUNDOFF["float8_e4m3fn"]


def test_the_references_worst_value_has_the_margin_too():
    truth, honest = np.ones(1024), np.ones(1024)
    honest[5] += 8e-3  # a single value may be eight times the limit off
    assert 3e-3 <= limits.calibrated(honest, truth, least=1e-6) <= 1.25 * 3e-3


def test_special_values_must_agree_and_are_then_left_out():
    truth = np.array([1, np.inf, np.nan])
    assert limits.calibrated(truth, truth, least=1e-6) == pytest.approx(1e-6)
    for honest in ([np.inf, np.inf, np.nan], [1, 1, np.nan], [1, np.inf]):
        assert limits.calibrated(np.array(honest), truth, least=1e-6) == np.inf
    assert limits.deviation(np.array([2.0, 1, 1]), truth).overall == pytest.approx(1)


def test_a_check_is_sharp_up_to_a_tenth():
    assert expectation([1, np.nan], 0.09).is_sharp
    assert not expectation([1.0], 0.11).is_sharp
    assert not expectation([np.nan], 0.01).is_sharp


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([1.0, 1], [1.001, 1], False),
        ([1.0, 1], [2.0, 1], True),
        ([1.0, 1], [1.0, 1, 1], True),
        ([1000, 1], [1001, 1], True),
        ([1000, 1], [1000, 1], False),
        ([], [], False),
    ],
)
def test_two_draws_differ_if_ones_answer_would_fail_on_the_other(ours, theirs, expected):
    assert expectation(ours, 0.01).differs_from(expectation(theirs, 0.01)) == expected


def test_float64_allows_for_a_reference_that_amplifies_rounding():
    def amplifies(x):
        return np.sin(1e7 * x)

    x = normal(16, 16, dtype=np.float64)
    assert passes(lambda x: np.sin(1e6 * (10 * x)), amplifies, x)
    assert not passes(lambda x: amplifies(x) + 1e-5, amplifies, x)


def test_a_precision_at_which_any_answer_is_right_is_declined():
    def amplifies(x):
        return np.sin(100 * x)

    with pytest.raises(Unsupported, match="at the precision that the kernel declares"):
        check(Plan(amplifies, precision="bfloat16", bounded=True), reference=amplifies, args=(normal(16, 16),))


def test_an_exact_reference_still_allows_for_a_coarser_output():
    def sign(x):
        return np.sign(x).astype(np.float16)

    def last_bit_off(x):
        return sign(x) * (1 - 2.0**-11 * (x > 1)).astype(np.float16)

    assert passes(Plan(last_bit_off, bounded=True), sign, normal(16, 16))


@pytest.mark.parametrize("spoilt", [np.nan, np.inf], ids=["NaN", "overflow"])
def test_a_draw_is_skipped_if_one_output_cannot_take_it(spoilt):
    def reference(x):
        large = np.abs(x) > 50
        cannot_take = large if np.isnan(spoilt) else large & (x.dtype == np.float32)
        return 2 * x, np.where(cannot_take, spoilt, x)

    def only_for_small_values(x):
        x = np.where(np.abs(x) > 50, 0, x)
        return 2 * x, x

    assert passes(only_for_small_values, reference, normal(8, 8))


def test_a_reference_with_random_integers_is_declined():
    chance = np.random.default_rng(0)

    def reference(x):
        return 10**9 + chance.integers(2, size=x.shape)

    with pytest.raises(Unsupported, match="random"):
        check(reference, reference=reference, args=(normal(8, 8),))


def test_a_reference_whose_additions_change_their_order_is_not_random():
    chance = np.random.default_rng(0)

    def atomic(x):
        return x[chance.permutation(len(x))].sum(0)

    assert passes(lambda x: x.sum(0), atomic, normal(16, 64))


def test_an_exact_reference_still_allows_for_the_longest_sum():
    found = study(np.copy, shape=(2, 65_536), varied=False)
    assert limit_on(found, 0) == pytest.approx(limits.least_limit("float32", terms=65_536))
    assert limit_on(found, 0) > 1.1 * limits.least_limit("float32", terms=2)


@pytest.mark.parametrize(("dtype", "least"), [("float32", 1e-4), ("float64", 1e-11)])
def test_large_values_have_a_looser_limit_except_in_float64(dtype, least):
    found = study(np.copy, dtype=dtype)
    assert found.exposing_draws == [SIGNED, LARGE, HEAVY_EDGES]
    for draw in (LARGE, HEAVY_EDGES):
        assert limit_on(found, draw) == pytest.approx(least, rel=1e-6, abs=0)
        assert not draw.applies(bounded=True, precision=None)
        assert not draw.applies(bounded=False, precision="float16")


def test_a_declared_precision_allows_a_few_of_its_roundings():
    kernel_limit = limits.ROUNDINGS * ROUNDOFF["bfloat16"]
    assert kernel_limit <= limit_on(study(np.copy), 0, kernel_limit) < 1.5 * kernel_limit


def test_a_precision_is_declined_only_for_what_it_does_to_the_timed_values():
    kernel_limit = limits.ROUNDINGS * ROUNDOFF["bfloat16"]
    assert limit_on(study(np.sin), LARGE, kernel_limit) > limits.LOOSEST


def blunt_when_positive(x):
    shift = x.dtype.type(1e10 if x.min() > 0 else 0)
    return (x + shift) - shift


def test_signed_values_stand_in_where_the_users_own_prove_nothing():
    found = study(blunt_when_positive, values=np.abs)
    assert SIGNED not in found.exposing_draws
    for draw in (0, 1):
        assert found.answer(draw).tensors[0].values.min() < 0
        assert found.answer(draw).expectations[0].is_sharp


def test_the_users_own_values_stay_if_they_can_judge_any_output():
    found = study(lambda x: (blunt_when_positive(x), 2 * x), values=np.abs)
    assert found.answer(0).tensors[0].values.min() > 0
    assert SIGNED in found.exposing_draws

    blunt = found.answer(0).expectations[0]  # the signed draw judges this output
    assert blunt.reference.limit_given(0) == pytest.approx(10 * blunt.limit)


def test_a_draw_is_kept_just_if_it_can_judge_some_output():
    def blunt_when_large(x):
        shift = x.dtype.type(1e10 if np.abs(x).max() > 10 else 0)
        return (x + shift) - shift

    assert LARGE not in study(blunt_when_large).exposing_draws
    assert LARGE in study(lambda x: (blunt_when_large(x), 2 * x)).exposing_draws


def test_a_new_draw_that_the_reference_cannot_take_gets_the_first_ones_values():
    refused = study(np.copy).answer(7).tensors[0].values
    found = study(lambda x: x * np.nan if np.array_equal(x, refused) else x.copy())
    assert np.array_equal(found.answer(7).tensors[0].values, found.answer(0).tensors[0].values)


@pytest.mark.parametrize(
    "other",
    [lambda x: (x + 1) - 1 - x, lambda x: x[:0], np.ones_like],
    ids=["truly zero", "empty", "constant"],
)
def test_an_output_that_says_nothing_may_rely_on_another(other):
    found = study(lambda x: (2 * x, other(x)), varied=False)
    assert found.answer(0).expectations[0].is_sharp


def test_a_change_that_no_check_could_see_is_no_dependence():
    with pytest.raises(Unsupported, match="barely depends"):
        study(lambda x: (np.ones_like(x), (x + 1) - 1 - x), varied=False)


def test_integers_that_rounding_leaves_in_doubt_prove_nothing():
    with pytest.raises(Unsupported, match="would prove nothing"):
        study(lambda x: (x + 1e9) - 1e9 > 0, varied=False)


def test_a_numpy_reference_has_no_backward_pass():
    with pytest.raises(Unsupported, match="no gradients"):
        study(np.copy, backward=True)


def test_one_input_is_made_large_where_two_would_overflow():
    def reference(a, b):
        overflows = a.dtype == np.float32 and min(np.abs(a).max(), np.abs(b).max()) > 10
        return a * b * (np.inf if overflows else 1)

    def only_for_small_values(a, b):
        return np.clip(a, -10, 10) * b

    assert not passes(only_for_small_values, reference, normal(8, 8), normal(8, 8))
