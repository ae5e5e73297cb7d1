"""`kernelmark.check` and `kernelmark.compare`, on NumPy."""

import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernelmark
from kernelmark import Plan, Unsupported, check, compare
from kernelmark.errors import UsageError
from kernelmark.results.read import read_results


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def uniform(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def product(a, b):
    wide = np.promote_types(a.dtype, np.float32)
    return (a.astype(wide) @ b.astype(wide)).astype(a.dtype)


def problem(function, reference, *args, **options):
    with pytest.raises(AssertionError) as caught:
        check(function, reference=reference, args=args, **options)
    return str(caught.value)


@settings(max_examples=25)
@given(
    sizes=st.tuples(*[st.integers(2, 40)] * 3),
    dtype=st.sampled_from([np.float64, np.float32, np.float16, ml_dtypes.bfloat16]),
    draw=st.sampled_from([normal, uniform]),
)
def test_another_order_of_summation_passes_and_a_lost_term_does_not(sizes, dtype, draw):
    rows, inner, cols = sizes
    a, b = draw(rows, inner, dtype=dtype), draw(inner, cols, dtype=dtype, seed=1)
    check(lambda a, b: product(a[:, ::-1], b[::-1]), reference=product, args=(a, b))
    assert "relative error" in problem(lambda a, b: product(a[:, 1:], b[1:]), product, a, b)


def test_signed_values_expose_a_term_that_positive_ones_hide():
    a, b = (uniform(*shape, dtype=ml_dtypes.bfloat16) for shape in ((16, 2048), (2048, 16)))
    assert "signed values" in problem(lambda a, b: product(a[:, 1:], b[1:]), product, a, b)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_large_values_expose_an_overflow_unless_the_kernel_declares_its_bounds():
    def careless(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert "large values" in problem(careless, softmax, uniform(8, 64))
    check(Plan(careless, bounded=True), reference=softmax, args=(uniform(8, 64),))


def test_weights_of_one_do_not_hide_that_they_are_ignored():
    assert "relative error" in problem(lambda x, w: x.copy(), lambda x, w: x * w, normal(8, 8), np.ones(8, np.float32))


def test_a_kernel_may_rely_on_zeros_symmetry_and_masks():
    x = normal(16, 16)
    check(lambda a: np.triu(a) * 2, reference=lambda a: a * 2, args=(np.triu(x),))
    check(lambda a: a.T * 2, reference=lambda a: a * 2, args=(x + x.T,))
    mask = (x > 0).astype(np.float32)
    check(lambda a, keep: np.where(keep, a, 0), reference=lambda a, keep: a * keep, args=(x, mask))


def test_the_limit_follows_the_references_own_error():
    def cancelling(x):
        return (x + 1000) - 1000

    def a_little_off(x):
        return x * (1 + 5e-5 * np.sign(np.sin(1e4 * x)))

    x = np.clip(normal(64, 64), -0.3, 0.3) + normal(64, 64) / 100
    check(Plan(a_little_off, bounded=True), reference=cancelling, args=(x,))
    assert "relative error" in problem(Plan(a_little_off, bounded=True), lambda x: x + 0, x)


def test_a_declared_precision_sets_the_limit():
    def coarse(a, b):
        return product(*(x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b)))

    a, b = normal(16, 64), normal(64, 16)
    assert "relative error" in problem(coarse, product, a, b)
    check(Plan(coarse, precision="bfloat16"), reference=product, args=(a, b))
    assert "relative error" in problem(Plan(lambda a, b: 1.05 * coarse(a, b), precision="bfloat16"), product, a, b)


def test_every_output_is_judged_with_its_own_shape_and_dtype():
    def reference(x, options):
        return {"total": x.sum(), "rest": (x > options["above"], (x * options["scale"]).astype(np.float16))}

    def changed(name, change):
        def kernel(x, options):
            found = reference(x, options)
            parts = {"flags": found["rest"][0], "scaled": found["rest"][1], "total": found["total"]}
            parts[name] = change(parts[name])
            return {"total": parts["total"], "rest": (parts["flags"], parts["scaled"])}

        return kernel

    args = (normal(8, 8), {"above": 0.5, "scale": uniform(8)})
    check(changed("total", lambda total: total), reference=reference, args=args)
    assert "output 0 has" in problem(changed("flags", np.logical_not), reference, *args)
    assert "output 1 has dtype float32, not float16" in problem(changed("scaled", np.float32), reference, *args)
    assert "output 2 " in problem(changed("total", lambda total: total * np.float32(1.01)), reference, *args)


def test_integers_are_exact_unless_ties_are_allowed():
    def last_largest(x):
        return x.shape[-1] - 1 - x[:, ::-1].argmax(-1)

    def first_largest(x):
        return x.argmax(-1)

    def value(index, x):
        return np.take_along_axis(x, index[:, None], -1)

    x = np.round(normal(32, 64))
    assert "ties=" in problem(last_largest, first_largest, x)
    check(last_largest, reference=first_largest, args=(x,), ties=value)
    assert "relative error" in problem(lambda x: x[:, :32].argmax(-1), first_largest, x, ties=value)
    assert "is wrong" in problem(lambda x: x.argmax(-1) + 64, first_largest, x, ties=value)


def test_what_the_reference_writes_is_judged_and_restored_before_every_timed_call():
    seen = []

    def update(x, step):
        x += step

    def watched(x, step):
        seen.append(float(x[0, 0]))
        return np.add(x, step, out=x)

    x, step = normal(8, 8), np.full(1, 1000, np.float32)
    assert "x, as the call leaves it," in problem(lambda x, step: None, update, x, step)
    assert [row.status for row in compare({"update": update, "watched": watched}, (x, step))] == ["ok", "ok"]
    assert len(seen) > 100
    assert max(seen) < 200
    np.testing.assert_array_equal(x, normal(8, 8))


def test_restoring_an_input_is_not_timed(machine, monkeypatch):
    from kernelmark.run.worker.buffers import Buffers

    restore = Buffers.restore_written
    monkeypatch.setattr(Buffers, "restore_written", lambda self: machine.work(ms=20) or restore(self))
    (row,) = compare({"double": lambda x: machine.work(ms=1) or np.multiply(x, 2, out=x)}, (normal(8, 8),))
    assert row.median_ns == pytest.approx(1e6, rel=0.01)


def test_only_a_declared_input_is_scratch_space():
    def kernel(x):
        return np.multiply(x, 2, out=x)

    assert "changed its input x" in problem(kernel, lambda x: 2 * x, normal(8, 8))
    check(kernel, reference=lambda x: 2 * x, args=(normal(8, 8),), written=["x"])


def test_the_callers_strides_reach_the_kernel():
    def assumes_rows(x):
        return 2 * x.ravel("K").reshape(x.shape)

    check(assumes_rows, reference=lambda x: 2 * x, args=(normal(8, 6),))
    assert "relative error" in problem(assumes_rows, lambda x: 2 * x, normal(6, 8).T)
    for view in (normal(8, 12)[:, ::2], normal(8, 6)[::-1], np.broadcast_to(normal(6), (8, 6))):
        check(lambda x: x + x, reference=lambda x: 2 * x, args=(view,))


def _needs_float32(x):
    return x.view(np.int32).reshape(x.shape) * x


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda x: x + np.random.random(x.shape).astype(x.dtype) / 1000, "random"),
        (lambda x: 1 + 0 * x, "barely depends"),
        (lambda x: (x + 1e9) - 1e9, "would prove nothing"),
        (lambda x: np.log(-np.abs(x)), "not finite"),
        (lambda x: x.reshape(7), "the reference fails; mend it.*cannot reshape"),
        (_needs_float32, "fails in float64"),
        (lambda x: np.empty(2**50), "too large"),
        (lambda x: None, "returns nothing"),
        (lambda x: "x", "must return numpy arrays"),
        (np.fft.fft, "real and imaginary"),
    ],
)
def test_a_reference_that_cannot_judge_is_declined_with_the_cause(reference, cause):
    with pytest.raises(Unsupported, match=cause) as caught:
        check(reference, reference=reference, args=(normal(8, 8),))
    assert "\n" not in str(caught.value)


def test_an_output_that_cannot_be_judged_does_not_ride_on_another():
    def reference(x):
        return 2 * x, np.where(np.abs(x) < 1e9, (x / np.abs(x).max() + 2**21) - 2**21, 0)

    with pytest.raises(Unsupported, match="output 1"):
        check(reference, reference=reference, args=(normal(8, 8),))


def test_a_reference_that_needs_its_own_kind_of_input_is_judged_on_that():
    a = normal(6, 6)
    check(np.linalg.cholesky, reference=np.linalg.cholesky, args=(a @ a.T + np.eye(6, dtype=np.float32),))
    check(lambda x: np.log2(x) / np.float32(np.log2(np.e)), reference=np.log, args=(uniform(8, 8),))


def test_a_kernels_exception_is_the_cause():
    with pytest.raises(AssertionError, match="failed: ZeroDivisionError") as caught:
        check(lambda x: 1 / 0, reference=softmax, args=(normal(4, 4),))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: check(softmax, reference=softmax, args=normal(4, 4)), "tuple"),
        (lambda: check(softmax, reference=softmax, args=()), "no array"),
        (lambda: check(3, reference=softmax, args=(normal(4, 4),)), "function or a module"),
        (lambda: check(softmax, reference=softmax, args=(normal(4, 4),), written=["y"]), "'y'"),
        (lambda: check(softmax, reference=softmax, args=(normal(4, 4),), written="x"), "takes a list"),
        (lambda: compare([softmax], (normal(4, 4),)), "by name"),
    ],
)
def test_bad_usage_is_named(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()


def test_compare_gives_rows_that_show_as_a_table_and_leaves_no_trace(machine):
    def quick(x):
        machine.work(ms=1)
        return softmax(x)

    def slow(x):
        random.random(), np.random.random()
        machine.work(ms=2)
        return softmax(x)

    states = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    rows = compare({"ref": quick, "<b>slow": slow, "wrong": lambda x: softmax(x)[::-1]}, (normal(8, 8),))
    assert [(row.status, row.verdict) for row in rows] == [("ok", None), ("ok", "slower"), ("wrong", None)]
    assert rows[2].command is None  # no shell can reach these functions
    assert (rows[1].baseline, rows[1].workload, rows[1].case) == ("ref", "quick", "x=8:8,dtype=float32")
    assert (rows[1].bytes, rows[1].flops) == (2 * 8 * 8 * 4, None)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
    assert "<b>slow" in repr(rows)
    assert "&lt;b&gt;slow</td>" in rows._repr_html_()
    assert not list(Path().iterdir())


def test_compare_stores_its_rows_when_asked():
    rows = kernelmark.compare({"ref": softmax}, (normal(8, 8),), out="runs", name="mine", label="first")
    assert read_results(Path("runs")) == rows
    assert (rows[0].workload, rows[0].label) == ("mine", "first")


def test_large_edges_expose_a_tail_that_a_long_mean_hides():
    def mean_square(x, tail=None):
        return (np.square(x[:, :tail].astype(np.float64)).sum() / x.size).astype(x.dtype)

    assert "edges" in problem(lambda x: mean_square(x, -1), mean_square, normal(16, 1024, dtype=ml_dtypes.bfloat16))


def test_an_output_that_is_truly_zero_may_hold_rounding_noise_but_no_more():
    def reference(x):
        return 2 * x, x - x

    check(lambda x: (2 * x, x * np.float32(1e-7)), reference=reference, args=(normal(8, 8),))
    assert "output 1" in problem(lambda x: (2 * x, x * np.float32(1e-3)), reference, normal(8, 8))


def test_a_small_error_on_large_values_does_not_suggest_declaring_bounds():
    def saturating(x):
        return np.where(np.abs(x) > 20, x * np.float32(1.001), x)

    message = problem(saturating, lambda x: x + 0, normal(16, 16))
    assert "too narrow" in message
    assert "bounded" not in message


def test_so_may_one_that_only_the_truths_own_rounding_keeps_from_zero():
    def reference(x):
        return 2 * x, (x * x.dtype.type(1 + 2**-50)) - x

    check(lambda x: (2 * x, x * np.float32(1e-7)), reference=reference, args=(normal(8, 8),))


def scaled(x, *, weight, shift=0.0):
    return x * weight + shift


def test_keyword_arguments_reach_every_function():
    def ignoring_shift(x, weight, shift):
        return x * weight

    def bound(x, shift, weight):
        return lambda: scaled(x, weight=weight, shift=shift)

    functions = {"reference": scaled, "bound": Plan(bind=bound), "ignoring": ignoring_shift}
    rows = compare(functions, args=(normal(8, 8),), kwargs={"weight": normal(8), "shift": 2.0})
    assert [row.status for row in rows] == ["ok", "ok", "wrong"]
    assert rows[0].params["weight"] == [8]


def test_arrays_among_the_keyword_arguments_are_varied_and_guarded():
    def overwriting(x, weight):
        result = x * weight
        weight[:] = 0
        return result

    kwargs = {"weight": np.ones(8, np.float32), "x": normal(8, 8)}
    with pytest.raises(AssertionError, match="relative error"):
        check(lambda x, weight: x.copy(), reference=scaled, kwargs=kwargs)
    with pytest.raises(AssertionError, match="changed its input weight"):
        check(overwriting, reference=scaled, kwargs=kwargs)
    check(overwriting, reference=scaled, kwargs=kwargs, written=["weight"])


def test_ties_gets_the_keyword_arguments():
    def ties(index, x, *, axis):
        return np.take_along_axis(x, np.expand_dims(index, axis), axis)

    def last_largest(x, axis):
        return x.shape[axis] - 1 - np.flip(x, axis).argmax(axis)

    check(last_largest, reference=np.argmax, args=(normal(64, 16).round(),), kwargs={"axis": 0}, ties=ties)


@pytest.mark.parametrize("kwargs", [[("shift", 1)], {1: 2}, 0])
def test_kwargs_must_be_by_name(kwargs):
    with pytest.raises(UsageError, match="kwargs takes"):
        check(softmax, reference=softmax, args=(normal(4, 4),), kwargs=kwargs)


def test_the_callers_own_memory_is_never_poisoned():
    table = normal(16, 8)

    def with_rows(x):
        return 2 * x, table[:4]

    check(with_rows, reference=with_rows, args=(normal(4, 8),))
    with pytest.raises(AssertionError, match="output 1"):
        check(lambda x: (2 * x, table[4:8]), reference=with_rows, args=(normal(4, 8),))
    assert np.array_equal(table, normal(16, 8))


def test_new_outputs_are_still_poisoned():
    outputs = []
    check(lambda x: outputs.append(softmax(x)) or outputs[-1], reference=softmax, args=(normal(4, 8),))
    assert all(np.isnan(output).all() for output in outputs)


def moments(x):
    return {"mean": x.mean(-1), "spread": {"std": x.std(-1)}}


def test_a_dict_may_have_its_keys_in_any_order_and_leave_out_those_that_hold_nothing():
    def reordered(x):
        return {"spread": {"std": x.std(-1)}, "extra": None, "mean": x.mean(-1)}

    check(reordered, reference=moments, args=(normal(8, 30),))
    assert "relative error" in problem(lambda x: reordered(2 * x), moments, normal(8, 30))


@pytest.mark.parametrize(
    ("kernel", "named"),
    [
        (lambda x: {"average": x.mean(-1), "spread": {"std": x.std(-1)}}, "the keys 'average', 'spread.std'"),
        (lambda x: {"mean": x.mean(-1), "spread": {"var": x.std(-1)}}, "the keys 'mean', 'spread.var'"),
        (lambda x: (x.mean(-1), x.std(-1)), "it returns no dict"),
    ],
)
def test_the_right_values_under_other_keys_fail(kernel, named):
    message = problem(kernel, moments, normal(8, 30))
    assert named in message
    assert "the reference a dict with the keys 'mean', 'spread.std'" in message


def test_the_same_keys_at_another_depth_fail():
    def reference(x):
        return {"a": {"b": 2 * x}, "c": x + 1}

    assert "'a.b', 'a.c'" in problem(lambda x: {"a": {"b": 2 * x, "c": x + 1}}, reference, normal(8, 30))
